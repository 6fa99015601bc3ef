"""Score a model's outputs on some rows, and calibrate them with a temperature and intercepts."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq, minimize, minimize_scalar
from scipy.special import log_softmax, softmax

from .._training.rows import Rows
from .network import FittedNetwork

_TEMPERATURES = 0.05, 100.0


@dataclass(frozen=True)
class Scored:
    """A head's outputs for some rows, their truth, and weights that sum to 1.

    A regressor's targets are centred, so a temperature draws its predictions towards their mean.
    """

    outputs: np.ndarray
    truth: np.ndarray  # one-hot labels, or scaled targets
    weight: np.ndarray
    loss: str | None  # a regressor's
    shares: np.ndarray | None  # each class's mean probability, to be met by intercepts

    @classmethod
    def of(
        cls, network: FittedNetwork, rows: Rows, index: np.ndarray, outputs: np.ndarray
    ) -> "Scored":
        y = rows.y.cpu().numpy()[index]
        weight = rows.class_weight.cpu().double().numpy()[y]
        weight = weight if rows.weight is None else weight * rows.weight.cpu().numpy()[index]
        truth = y[:, None] == np.arange(outputs.shape[1])
        truth = truth if rows.target is None else rows.target.cpu().double().numpy()[index]
        weight = weight / (weight.sum() or 1)
        shares = weight @ truth + 0.1 / (truth.size or 1) if network.method.log_prior else None
        return cls(outputs, truth, weight, getattr(network.schema.task, "loss", None), shares)

    def with_intercepts_of(self, other: "Scored", temperature: float) -> "Scored":
        """Return these rows with the ``shares`` that the intercepts of other rows give them."""
        if self.shares is None:
            return self
        proba = softmax(self.outputs / temperature + other.intercepts(temperature), axis=1)
        return replace(self, shares=self.weight @ proba + 1e-12)

    def at(self, temperature: float) -> np.ndarray:
        """Return the calibrated outputs."""
        return self.outputs / temperature + self.intercepts(temperature)

    def intercepts(self, temperature: float) -> np.ndarray:
        """Return what to add to the logits for the classes to have their ``shares``, if any."""
        odds = np.ones(self.outputs.shape[1])
        if self.shares is not None:
            proba = softmax(self.outputs / temperature, axis=1) + 1e-30
            for _ in range(20):
                odds = self.shares / (self.weight / (proba @ odds) @ proba)
        return np.log(odds)

    def linear_fit(self, X: np.ndarray, ridge: float, start: np.ndarray) -> np.ndarray:
        """Return the weights of a logistic or ridge regression. X's last column must be ones."""
        decay = np.r_[np.full(X.shape[1] - 1, ridge), 0.01][:, None] / len(X)
        truth = np.asfortranarray(self.truth, float)

        def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = flat.reshape(start.shape)
            predicted = np.asfortranarray(X @ weights)  # which makes the softmax quick
            if self.loss is None:
                predicted = log_softmax(predicted, axis=1)
                losses, predicted = -truth * predicted, np.exp(predicted)
            else:
                losses = (predicted - truth) ** 2 / 2
            gradient = X.T @ (self.weight[:, None] * (predicted - truth)) + decay * weights
            return (self.weight @ losses).sum() + (decay * weights**2).sum() / 2, gradient.ravel()

        options = {"maxiter": 12 if self.loss is None else 20}  # the softmax costs most
        found = minimize(
            loss_and_gradient, start.ravel(), method="L-BFGS-B", jac=True, options=options
        )
        return found.x.reshape(start.shape)

    def best_temperature(self) -> float:
        """Return the temperature of the least log loss, or of a regressor's least error."""

        def loss(log_temperature: float) -> float:
            if self.loss is not None:
                return self.weight @ self.row_errors(np.exp(log_temperature))
            log_proba = log_softmax(self.at(np.exp(log_temperature)), axis=1)
            # As if one more row had any label. Or rows without an error would call for certainty.
            truth = self.truth + 1 / self.truth.size
            return -self.weight @ (truth * log_proba).sum(1)

        return float(np.exp(minimize_scalar(loss, bounds=np.log(_TEMPERATURES)).x))

    def matching_temperature(self, confidence: float) -> float:
        """Return the temperature at which the outputs are this confident.

        They are never surer than these rows bear out, as when a penalty has cost accuracy.
        """
        lowest, highest = self.best_temperature(), _TEMPERATURES[1]
        if self.confidence(lowest) <= confidence:
            return lowest
        if self.confidence(highest) >= confidence:
            return highest
        return float(brentq(lambda t: self.confidence(t) - confidence, lowest, highest, rtol=1e-6))

    def row_errors(self, temperature: float) -> np.ndarray:
        """Return the Brier scores, or a regressor's squared errors, or absolute if it is robust."""
        predicted = self.at(temperature)
        return self._errors_of(softmax(predicted, axis=1) if self.loss is None else predicted)

    def constant_error(self) -> float:
        """Return the mean error of predicting the mean truth for every row."""
        return float(self.weight @ self._errors_of(self.weight @ self.truth))

    def _errors_of(self, predicted: np.ndarray) -> np.ndarray:
        errors = predicted - self.truth
        squared = self.loss in (None, "squared_error")
        return (errors**2 if squared else np.abs(errors)).sum(1)

    def confidence(self, temperature: float) -> float:
        """Return minus the mean entropy of the probabilities, or the mean size of predictions."""
        predicted = self.at(temperature)
        if self.loss is not None:
            return float(self.weight @ np.abs(predicted).sum(1))
        log_proba = log_softmax(predicted, axis=1)
        return float(self.weight @ (np.exp(log_proba) * log_proba).sum(1))
