"""What every network estimator offers: fit, transform, and the measure of what is left."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from skorch.history import History
from torch import nn

from .._base.saving import Saved
from .._base.sklearn_api import (
    COUNT,
    GROUP_COLUMN,
    NON_NEGATIVE,
    POSITIVE,
    RANDOM_STATE,
    commit,
    fraction,
    one_of,
    outputs_pandas,
)
from .._data.inputs import read_inputs
from .._data.roles import index_names_people
from .._probe.report import InvarianceReport
from .._probe.scenarios import invariance_report, invariance_score
from .._training.devices import choose_device, plain_torch
from .._training.stack import Job
from .._training.state import export_state
from ..objectives import Objective, Setup
from . import saving
from .network import FittedNetwork, Settings
from .saving import to_format3
from .tuning import Memo

LAYER_SIZES = [COUNT, "array-like"]
# The constraints of the parameters that every method has, and of those that several share.
PENALTY_CONSTRAINTS: dict[str, list[Any]] = {
    "lambda_": [NON_NEGATIVE],
    "continuous": ["boolean", str, Integral, list, tuple],
    "attribute_weights": [one_of("equal"), dict, "array-like", None],
    "bottleneck": [one_of("saturating", "relu")],
    "input_noise": [NON_NEGATIVE, one_of("auto")],
    "group_shift": [NON_NEGATIVE, one_of("auto")],
    "weight_decay": [NON_NEGATIVE],
    "early_stopping": ["boolean"],
    "n_iter_no_change": [COUNT],
}
# The values that make a model as formats 1 to 3 did, which had none of these parameters.
FORMER_RECIPE = {"bottleneck": "relu", "input_noise": 0.0, "group_shift": 0.0}
CENTROID_CONSTRAINTS: dict[str, list[Any]] = {
    "gamma": [fraction("left")],
    "conditional": ["boolean"],
}
DISCRIMINATOR_CONSTRAINTS: dict[str, list[Any]] = {
    "kappa": [COUNT],
    "discriminator_layer_sizes": LAYER_SIZES,
}


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkEstimator(Saved, TransformerMixin, BaseEstimator):
    """A transformer that holds a `FittedNetwork`. A subclass defines `_fit_steps`, or ``fit``.

    It is a dataclass, so that a subclass can add parameters without listing these again.
    `APMClassifier` documents them. It holds a skorch net and is not one, since ``clone`` would
    take ``lambda_`` for a fitted attribute of a net, and drop it.
    """

    backbone: str | nn.Module = "auto"
    hidden_layer_sizes: Sequence[int] = (256,)
    n_components: int = 16
    max_epochs: int | str = "auto"
    batch_size: int = 128
    learning_rate: float | str = "auto"
    optimizer: str | Callable[..., torch.optim.Optimizer] = "rmsprop"
    weight_averaging: bool = True
    preprocess: bool = True
    group_column: Any = None
    validation_fraction: float | str = "auto"
    callbacks: Sequence[Any] | None = None
    warm_start: bool = False
    device: str | torch.device = "auto"
    cuda_graph: bool = False
    random_state: Any = None
    verbose: int = 0

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "backbone": [one_of("auto", "mlp"), nn.Module],
        "hidden_layer_sizes": LAYER_SIZES,
        "n_components": [COUNT],
        "max_epochs": [COUNT, one_of("auto")],
        "batch_size": [COUNT],
        "learning_rate": [POSITIVE, one_of("auto")],
        "optimizer": [one_of("rmsprop", "adam", "sgd"), callable],
        "weight_averaging": ["boolean"],
        "preprocess": ["boolean"],
        "group_column": GROUP_COLUMN,
        "validation_fraction": [fraction("left"), one_of("auto")],
        "callbacks": [list, tuple, None],
        "warm_start": ["boolean"],
        "device": [str, torch.device],
        "cuda_graph": ["boolean"],
        "random_state": RANDOM_STATE,
        "verbose": ["verbose"],
    }

    # Requested by default, so that switching routing on is all that a user has to do.
    __metadata_request__fit: ClassVar = {"groups": True}
    _saved: ClassVar[dict[str, Any]] = {"_network": Any}

    def make_objective(self, setup: Setup) -> Objective:
        """Return a new objective for a fit. This is the one method that a new method defines."""
        raise NotImplementedError(f"{type(self).__name__} must define make_objective(setup).")

    @plain_torch()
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
        for job in self._fit_steps(X, y, groups, sample_weight):
            job.net.train(job.schedule, job.valid)
        return self

    def _fit_steps(
        self, X: Any, y: Any, groups: Any, sample_weight: Any, memo: Memo | None = None
    ) -> Iterator[Job]:
        """Do all of a fit but the training: yield that as a job, for the caller to train.

        A search trains the jobs of many fits together, as one stack, and shares what they tune
        through ``memo``. The estimator changes only at the very end, in `_commit`.
        """
        raise NotImplementedError

    def transform(self, X: Any) -> np.ndarray:
        """Return the features of X: float32 for float32 input, and float64 otherwise.

        With pandas output they keep the index of X, unless it may say whose a row is.
        """
        check_is_fitted(self)
        return self._without_ids(self._network.map(self._network.feature_function(), X), X)

    def _without_ids(self, features: np.ndarray, X: Any) -> Any:
        """Give pandas output a fresh index where scikit-learn would copy people's ids to it."""
        if outputs_pandas(self) and index_names_people(X, self.groups_):
            return pd.DataFrame(features)
        return features

    def invariance_score(self, X: Any, groups: Any = None, **options: Any) -> float:
        """Return how well the features of X hide the groups, from 0 (not at all) to 1.

        Pass rows that ``fit`` did not see. A high score means that these attackers failed,
        not that all would. ``options`` go to `invariant_learn.metrics.invariance_score`.
        """
        X, groups = self._scored_rows(X, groups)
        options.setdefault("device", self._network.net.device)
        return invariance_score(X, groups, transformer=self, **options)

    def invariance_report(
        self, X: Any, groups: Any = None, y: Any = None, **options: Any
    ) -> InvarianceReport:
        """Print and return what each attacker learns about the groups from the features of X.

        Pass rows that ``fit`` did not see. ``options`` go to
        `invariant_learn.metrics.invariance_report`.
        """
        X, groups = self._scored_rows(X, groups)
        options.setdefault("device", self._network.net.device)
        return invariance_report(X, groups, y, transformer=self, **options)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of ``transform``."""
        check_is_fitted(self)
        names = self._network.schema.columns.without_groups(input_features)
        return ClassNamePrefixFeaturesOutMixin.get_feature_names_out(self, names)

    def to(self, device: str | torch.device) -> Self:
        """Move the fitted model to a device, which also becomes the ``device`` parameter."""
        check_is_fitted(self)
        network = self._network
        moved = network.rebuilt(export_state(network.net), network.method, choose_device(device))
        moved.settings.parameters["device"] = device  # its own copy
        self._network: FittedNetwork = moved
        self.net_, self.device = moved.net, device
        return self

    @property
    def history_(self) -> History:
        return self._network.net.history

    @property
    def input_noise_(self) -> float:
        return self._network.method.input_noise

    @property
    def linear_teacher_(self) -> bool:
        return self._network.method.linear_teacher

    @property
    def group_shift_(self) -> float:
        return self._network.method.group_shift

    @property
    def temperature_(self) -> float:
        return self._network.method.temperature

    @property
    def _n_features_out(self) -> int:
        return self._network.net.module_.encoder.width

    def _commit(self, network: FittedNetwork, **results: Any) -> None:
        """Become the fitted model. It is the only step of a fit that changes the estimator."""
        commit(self, **network.settings.extras | network.attributes() | results, _network=network)

    def _scored_rows(self, X: Any, groups: Any) -> tuple[Any, Any]:
        check_is_fitted(self)
        columns = self._network.schema.columns
        inputs = read_inputs(X, None, groups, columns=columns, needs=("groups",), complete=False)
        self._network.fingerprints.warn_about(inputs.X, self._network.preprocessor)
        return inputs.X, inputs.groups

    def __sklearn_is_fitted__(self) -> bool:
        return "_network" in vars(self)  # lambda_ looks like a fitted attribute

    def _derived(self) -> dict[str, Any]:
        return self._network.attributes()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if state["attributes"]:
            state["attributes"]["_network"] = saving.save(self._network)
        return state

    def _opened(self, version: int) -> None:
        self._network = saving.load(vars(self)["_network"], Settings.of(self), version)

    @classmethod
    def _migrated(cls, state: dict[str, Any]) -> dict[str, Any]:
        return to_format3(state, cls.__name__, cls._parameters(), cls._saved)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.preprocess)
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def can_stage(estimator: Any) -> bool:
    """Say whether `_fit_steps` and its jobs are all that fitting this estimator does."""
    return isinstance(estimator, NetworkEstimator) and all(
        name not in vars(estimator)
        and getattr(type(estimator), name) is getattr(NetworkEstimator, name)
        for name in ("fit", "fit_transform")
    )
