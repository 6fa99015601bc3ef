"""The parameters that all network estimators share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import torch
from sklearn.base import BaseEstimator
from torch import nn

from .._base.sklearn_api import (
    COUNT,
    GROUP_COLUMN,
    NON_NEGATIVE,
    POSITIVE,
    RANDOM_STATE,
    fraction,
    one_of,
)
from ..objectives import Objective, Setup

SIZES = [COUNT, "array-like"]


def layer_sizes(sizes: Any, name: str) -> list[int]:
    """Return a parameter that lists layer widths as a list."""
    sizes = [sizes] if isinstance(sizes, Integral) else list(sizes)
    if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise ValueError(f"{name} must hold positive integers, such as (256, 64); got {sizes}.")
    return [int(size) for size in sizes]


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters(BaseEstimator):
    """As a dataclass, each subclass gets an inert constructor with all inherited parameters."""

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
        "hidden_layer_sizes": SIZES,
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

    def make_objective(self, setup: Setup) -> Objective:
        """Return a new objective for a fit. This is the one method that a new method defines."""
        raise NotImplementedError(f"{type(self).__name__} must define make_objective(setup).")


@dataclass(frozen=True)
class Settings:
    """An estimator as a fit found it, safe from ``set_params``. A subclass sets the ``extras``."""

    kind: type[Parameters]
    parameters: dict[str, Any]
    extras: dict[str, Any]

    @classmethod
    def of(cls, estimator: Parameters) -> "Settings":
        stale = "_network", "net_", "feature_names_in_"
        extras = {name: value for name, value in vars(estimator).items() if name not in stale}
        names = [name for name in estimator.get_params(deep=False) if name in extras]
        return cls(type(estimator), {name: extras.pop(name) for name in names}, extras)

    def estimator(self, **fitted: Any) -> Parameters:
        """Return an estimator with these settings, whose ``make_objective`` can be asked."""
        blank: Any = object.__new__(self.kind)
        vars(blank).update(self.parameters | self.extras | fitted)
        return blank


# On the classifiers and regressors.
ATTRIBUTE_CONSTRAINTS = {
    "lambda_": [NON_NEGATIVE],
    "continuous": ["boolean", str, Integral, list, tuple],
    "attribute_weights": [one_of("equal"), dict, "array-like", None],
}
