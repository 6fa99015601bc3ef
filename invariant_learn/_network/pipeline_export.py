"""The fitted model inside a wrapper as one module, for the wrapper's export to build on."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.base import is_classifier
from torch import Tensor, nn

from .._base.routing import steps_of
from .._base.wrapper import Wrapper
from .._data.preprocessing import Preprocessor
from .._data.targets import positions_in
from .base import NetworkEstimator
from .classifier import NetworkClassifier
from .export import NO_TEXT, Converted, Exportable, ExportInput, NetworkOutputs
from .plain import constant, scaling
from .regressor import InvariantRegressor

_OWNERS = {
    "transform": NetworkEstimator,
    "predict_proba": NetworkClassifier,
    "predict": InvariantRegressor,
}


def _steps(model: Any) -> list[Any]:
    """Return the steps that later rows pass through, which a resampler is not."""
    *front, last = steps_of(model, fitted=True)
    return [*(step for step in front if hasattr(step, "transform")), last]


def _reads_features(last: Any, preprocessor: Preprocessor) -> bool:
    """Say whether a wrapper reads a network's features, as the adapter does for windows."""
    windows = isinstance(last, Exportable) and len(last._export_input().columns.shape) > 1
    return windows and len(preprocessor.input_shape) == 1


def chain_input(wrapper: Wrapper, preprocessor: Preprocessor) -> ExportInput:
    """Return the input of a wrapper's export. ``preprocessor`` is the wrapper's own."""
    first, *others = _steps(wrapper._inner.model)
    columns, readers = wrapper._columns, []
    if isinstance(first, Exportable):
        own = first._export_input()
        ignored = [*columns.group_columns, *columns.ignored]
        columns, readers = replace(own.columns, ignored=ignored), own.readers
    elif preprocessor.categories:
        raise ValueError(NO_TEXT)
    reads_input = not others and preprocessor.input_shape == columns.shape
    return ExportInput(columns, [*readers, preprocessor] if reads_input else readers)


class PipelineModule(nn.Module):
    """From rows to the inner model's outputs, and to the scaled table that its wrapper reads."""

    def __init__(self, wrapper: Wrapper, preprocessor: Preprocessor, kept: Any = None) -> None:
        """``kept`` holds the columns that ``preprocessor`` reads, if it does not read all."""
        super().__init__()
        model, given = wrapper._inner.model, chain_input(wrapper, preprocessor)
        *front, last = steps = _steps(model)
        method = "predict_proba" if is_classifier(wrapper) else "predict"
        own = np.asarray(getattr(last, "classes_", [0]))
        widths = [*(getattr(step, "n_features_in_", 0) for step in steps[1:]), len(own)]
        methods = [*["transform"] * len(front), method]
        parts = zip(steps, methods, widths, range(len(steps)), strict=True)
        self.steps = nn.ModuleList(_module(*part) for part in parts)
        self.scale = scaling(preprocessor, given.categories)
        self.of_features = _reads_features(last, preprocessor)
        self.kept, self.spread = None if kept is None else torch.tensor(kept), None
        if is_classifier(wrapper) and len(own) != len(classes := wrapper._inner.classes):
            # A class whose rows all had no weight is unknown to the model.
            self.spread = constant(np.eye(len(classes))[positions_in(classes, own)])

    def forward(self, X: Tensor) -> tuple[Tensor, Tensor]:
        *front, last = self.steps
        for step in front:
            X = step(X) if isinstance(step, Converted) else step(X)[1]
        outputs, features = (last(X), X) if isinstance(last, Converted) else last(X)
        table = features if self.of_features else X
        table = self.scale(table if self.kept is None else table[:, self.kept]).flatten(1)
        return outputs if self.spread is None else outputs @ self.spread, table


def _module(step: Any, method: str, width: int, position: int) -> nn.Module:
    if not isinstance(step, Exportable):
        return Converted(step, method, width, position)
    found = getattr(type(step), method)
    if found is not getattr(_OWNERS[method], method):
        raise ValueError(
            f"{type(step).__name__} has its own {method}, which an ONNX file cannot follow. "
            "Export a model of the class that it is derived from."
        )
    return NetworkOutputs(step)
