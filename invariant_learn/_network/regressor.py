"""The regressors: the same methods with a regression task."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from .._base.sklearn_api import one_of
from .._data.tables import as_array
from .._data.targets import as_columns, check_aligned, numeric_targets
from .._training.devices import plain_torch
from .._training.rows import Rows
from .._training.stack import Job
from ..objectives._regression import LOSSES
from .base import FORMER_RECIPE, PENALTY_CONSTRAINTS, NetworkEstimator
from .data import Regression, warn_if_groups_explain_the_target
from .export import Exportable
from .fit import PartialFit, checked, read_data
from .network import FittedNetwork
from .tuning import Memo, prepare_tuned

_MOST_ROWS, _ROWS_PER_FEATURE = 20_000, 10
_WORTH_IT = 0.9
# Each row's weight in the next least-squares fit, from the size of its error in the last.
_REWEIGHT = {
    "huber": lambda size: 1 / np.maximum(size, 1),
    "absolute_error": lambda size: 1 / np.maximum(size, 1e-2),
}


def refit_head(network: FittedNetwork, rows: Rows) -> None:
    """Replace the head by the best linear one, if that lowers the training loss by a tenth.

    Under a penalty the features keep changing their scale, so the average of the heads can miss
    the average of the encoders badly. A class survives that, and a number does not.
    """
    head, task = network.net.module_.head, network.schema.task
    enough = len(rows) >= _ROWS_PER_FEATURE * head.weight.shape[1]
    if not (network.net.averaging and enough and all(p.requires_grad for p in head.parameters())):
        return
    assert rows.target is not None
    features, index = network.sample_features(rows, _MOST_ROWS)
    target = rows.target.cpu().double().numpy()[index]
    weight = np.ones(len(index)) if rows.weight is None else rows.weight.cpu().numpy()[index]
    before, reweight = network.head_function()(features), _REWEIGHT.get(vars(task)["loss"])
    ridge = Ridge(1e-3 * weight.sum() * max(features.var(0).mean(), 1e-12))
    slopes, offsets = np.empty((features.shape[1], target.shape[1])), np.empty(target.shape[1])
    for i, (truth, guess) in enumerate(zip(target.T, before.T, strict=True)):
        for _ in range(10 if reweight else 1):
            ridge.fit(features, truth, weight * (reweight(abs(truth - guess)) if reweight else 1))
            guess = ridge.predict(features)
        slopes[:, i], offsets[i] = ridge.coef_, ridge.intercept_

    batch: Any = SimpleNamespace(target=torch.tensor(target), label_weight=torch.tensor(weight))
    old, new = task.label_loss()(
        torch.tensor(np.array([before, features @ slopes + offsets])), batch
    )
    if new < _WORTH_IT * old:
        head.weight.data.copy_(torch.tensor(slopes).float())
        head.bias.data.copy_(torch.tensor(offsets).float())


@dataclass(eq=False, repr=False)
class InvariantRegressor(MultiOutputMixin, RegressorMixin, Exportable, NetworkEstimator):
    """The base class of the regressors. Subclass it and define ``make_objective``.

    The objective gets a `invariant_learn.objectives.RegressionBatch`, whose ``y`` is a quantile
    bin of the targets. So a penalty that was written for a classifier works as it is.

    Its parameters and attributes are those of `APMRegressor`, less APM's own: ``gamma``,
    ``conditional``, ``distance``, ``perception``, ``kappa`` and ``discriminator_layer_sizes``.
    """

    lambda_: float = 1.0
    _: KW_ONLY
    loss: str = "squared_error"
    continuous: Any = "auto"
    attribute_weights: Any = None
    bottleneck: str = "saturating"
    input_noise: float | str = "auto"
    group_shift: float | str = "auto"
    weight_decay: float = 0.0
    early_stopping: bool = False
    n_iter_no_change: int = 10

    __metadata_request__partial_fit: ClassVar = {"groups": True}
    _parameter_constraints: ClassVar = (
        NetworkEstimator._parameter_constraints | PENALTY_CONSTRAINTS | {"loss": [one_of(*LOSSES)]}
    )
    _former_parameters: ClassVar = FORMER_RECIPE

    def _fit_steps(
        self,
        X: Any,
        y: Any,
        groups: Any,
        sample_weight: Any,
        memo: Memo | None = None,
        piece: PartialFit | None = None,
    ) -> Iterator[Job]:
        arguments, read = (X, y, groups, sample_weight), partial(Regression.read, self.loss)
        data, earlier = read_data(self, arguments, read, self.lambda_ != 0, piece)
        if self.lambda_ > 0 and not (piece and earlier):
            warn_if_groups_explain_the_target(data)
        network, job, calibrated = prepare_tuned(self, data, earlier, memo, piece)
        yield job
        network.net.check_finite()
        refit_head(network, job.schedule.rows)
        # One epoch on one piece is too little to judge a collapse by.
        self._commit(calibrated(checked(network, job, collapse=piece is None)))

    @plain_torch()
    def partial_fit(
        self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None, all_groups: Any = None
    ) -> Self:
        """Train for one epoch on a piece of the data.

        The scaling of X and y, categories and bins are learned from the first piece, so make it
        a fair sample.

        Parameters
        ----------
        X, y, groups, sample_weight
            As for ``fit``.
        all_groups : array-like
            Every group that will ever come. Required at the first call, except for continuous
            attributes.

        Returns
        -------
        self
        """
        for job in self._fit_steps(X, y, groups, sample_weight, piece=PartialFit(all_groups)):
            job.run()
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's prediction, in the shape and units of y. No groups are needed."""
        check_is_fitted(self)
        outputs, task = self._network.output_function(), self._network.schema.task
        return self._network.map(lambda rows: task.predict(outputs(rows)), X, np.float64)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R2 on these rows, as the mean over the targets."""
        check_is_fitted(self)
        check_aligned(X, y, sample_weight)
        task: Any = self._network.schema.task
        predicted = self.predict(X)
        y = as_columns(task.in_order(y), "y", len(predicted))
        y = numeric_targets(y, refuse_codes=task.loss == "squared_error")
        return float(r2_score(y, predicted, sample_weight=as_array(sample_weight)))
