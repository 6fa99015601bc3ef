"""What every network estimator offers: fit, transform, and the measure of what is left."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from skorch.history import History

from .. import metrics
from .._inputs.targets import warn_if_misaligned
from .._training.devices import choose_device
from .._training.state import export_state
from ..objectives import Objective, Setup
from . import saving
from .building import snapshot
from .network import FittedNetwork
from .parameters import Parameters
from .staging import StagedFit


class NetworkEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Parameters):
    """A transformer that holds a `FittedNetwork`. A subclass defines `_stage`, or else ``fit``."""

    # Requested by default, so that switching routing on is all that a user has to do.
    __metadata_request__fit: ClassVar = {"groups": True}
    # What a fit sets besides the network, with the classes of those that are dataclasses.
    _results: ClassVar[dict[str, tuple[type, ...]]] = {}
    _network: FittedNetwork

    def fit(self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Train. If this raises, the estimator stays as it was.

        Parameters
        ----------
        X : array, tensor, memory map, sparse matrix or DataFrame
            A table, windows (rows, channels, time) or images (rows, channels, height, width).
        y : array-like of shape (n_samples,)
            The labels, or a regressor's targets, of which there may be several columns.
        groups : array-like of shape (n_samples,) or (n_samples, n_attributes)
            The attribute to remove. Several columns stand for their combinations, unless
            the estimator has ``attribute_weights``.
        sample_weight : array-like of shape (n_samples,), optional
            Weights for every loss.

        Returns
        -------
        self
        """
        self._stage(X, y, groups, sample_weight).run()
        return self

    def _stage(self, X: Any, y: Any, groups: Any, sample_weight: Any) -> StagedFit:
        """Read the inputs and build the net, and change nothing yet."""
        raise NotImplementedError

    def make_objective(self, setup: Setup) -> Objective:
        """Return a new objective for a fit. This is the one method that a new method defines."""
        raise NotImplementedError(f"{type(self).__name__} must define make_objective(setup).")

    def transform(self, X: Any) -> np.ndarray:
        """Return the features of X: float32 for float32 input, and float64 otherwise."""
        check_is_fitted(self)
        return self._network.map(self._network.feature_function(), X)

    def invariance_score(self, X: Any, groups: Any = None, **options: Any) -> float:
        """Return how well the features of X hide the groups, from 0 (not at all) to 1.

        Pass rows that ``fit`` did not see. A high score means that these attackers failed,
        not that all would. ``options`` go to `invariant_learn.metrics.invariance_score`.
        """
        X, groups = self._scored_rows(X, groups)
        return metrics.invariance_score(X, groups, transformer=self, **options)

    def invariance_report(
        self, X: Any, groups: Any = None, y: Any = None, **options: Any
    ) -> metrics.InvarianceReport:
        """Print and return what each attacker learns about the groups from the features of X.

        Pass rows that ``fit`` did not see. ``options`` go to
        `invariant_learn.metrics.invariance_report`.
        """
        X, groups = self._scored_rows(X, groups)
        return metrics.invariance_report(X, groups, y, transformer=self, **options)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of ``transform``."""
        check_is_fitted(self)
        names = self._network.schema.columns.without_groups(input_features)
        return super().get_feature_names_out(names)

    def to(self, device: str | torch.device) -> Self:
        """Move the fitted model to a device, which also becomes the ``device`` parameter."""
        check_is_fitted(self)
        network = self._network
        moved = network.rebuilt(export_state(network.net), network.method, choose_device(device))
        moved = replace(moved, settings=snapshot(moved.settings, device=device))
        self.__dict__.update(_network=moved, net_=moved.net, device=device)
        return self

    @property
    def history_(self) -> History:
        return self._network.net.history

    @property
    def _n_features_out(self) -> int:
        return self._network.net.module_.encoder.width

    def _earlier(self, resume: bool) -> FittedNetwork | None:
        """Return the network that a fit goes on from, if it does."""
        return vars(self).get("_network") if resume else None

    def _commit(self, network: FittedNetwork, **results: Any) -> None:
        """Become the fitted model. It is the only step of a fit that changes the estimator."""
        self.__dict__.pop("feature_names_in_", None)
        # The settings also hold whatever a user's make_objective has set on itself.
        self.__dict__.update(
            vars(network.settings) | network.attributes() | results, _network=network
        )

    def _scored_rows(self, X: Any, groups: Any) -> tuple[Any, Any]:
        check_is_fitted(self)
        warn_if_misaligned(X, groups)
        X, column = self._network.schema.columns.read(X)
        groups = column if groups is None else groups
        if groups is None:
            raise ValueError("This needs the groups of these rows. Pass groups=a.")
        self._network.fingerprints.warn_about(X, self._network.preprocessor)
        return X, groups

    def __sklearn_is_fitted__(self) -> bool:
        return "_network" in vars(self)  # lambda_ looks like a fitted attribute

    def __getstate__(self) -> dict[str, Any]:
        return saving.save(self.__dict__, list(self.get_params(deep=False)), self._results)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(saving.load(type(self), state, self._results))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.preprocess)
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def can_stage(estimator: Any) -> bool:
    """Say whether `_stage`, its job and its finish are all that fitting this estimator does."""
    return isinstance(estimator, NetworkEstimator) and all(
        name not in vars(estimator)
        and getattr(type(estimator), name) is getattr(NetworkEstimator, name)
        for name in ("fit", "fit_transform")
    )
