"""A wrapper's fitted inner model as one torch module, on which the wrapper's export builds."""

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


class PipelineModule(nn.Module):
    """A torch module that returns the wrapped model's predictions and the scaled features."""

    def __init__(self, wrapper: Wrapper, preprocessor: Preprocessor, kept: Any = None) -> None:
        """``kept`` holds the columns that ``preprocessor`` reads, if it does not read all."""
        super().__init__()
        model, export_input = wrapper._inner.model, pipeline_input(wrapper, preprocessor)
        *front, last = steps = _steps(model)
        method = "predict_proba" if is_classifier(wrapper) else "predict"
        own = np.asarray(getattr(last, "classes_", [0]))
        widths = [*(getattr(step, "n_features_in_", 0) for step in steps[1:]), len(own)]
        methods = [*["transform"] * len(front), method]
        parts = zip(steps, methods, widths, range(len(steps)), strict=True)
        self.steps = nn.ModuleList(_module(*part) for part in parts)
        self.scale = scaling(preprocessor, export_input.categories)
        constants = [
            wrapper._constants.get(i, np.nan) for i in range(export_input.columns.shape[0])
        ]
        self.constants = (
            torch.tensor(constants, dtype=torch.float64) if wrapper._constants else None
        )
        self.of_features = _reads_features(last, preprocessor)
        self.kept, self.spread = None if kept is None else torch.tensor(kept), None
        if is_classifier(wrapper) and len(own) != len(classes := wrapper._inner.classes):
            # A class whose rows all had no weight is unknown to the model.
            self.spread = constant(np.eye(len(classes))[positions_in(classes, own)])

    def forward(self, X: Tensor) -> tuple[Tensor, Tensor]:
        *front, last = self.steps
        if self.constants is not None:
            X = torch.where(self.constants.isnan() | X.isnan(), X, self.constants.to(X.dtype))
        for step in front:
            X = step(X) if isinstance(step, Converted) else step(X)[1]
        outputs, features = (last(X), X) if isinstance(last, Converted) else last(X)
        table = features if self.of_features else X
        table = self.scale(table if self.kept is None else table[:, self.kept]).flatten(1)
        return outputs if self.spread is None else outputs @ self.spread, table


def pipeline_input(wrapper: Wrapper, preprocessor: Preprocessor) -> ExportInput:
    """Return the input of a wrapper's export. ``preprocessor`` is the wrapper's own."""
    first, *others = _steps(wrapper._inner.model)
    columns, preprocessors = wrapper._columns, []
    if isinstance(first, Exportable):
        own = first._export_input()
        ignored = [*columns.group_columns, *columns.ignored]
        columns, preprocessors = replace(own.columns, ignored=ignored), own.preprocessors
    elif preprocessor.categories:
        raise ValueError(NO_TEXT)
    reads_input = not others and preprocessor.input_shape == columns.shape
    return ExportInput(columns, [*preprocessors, preprocessor] if reads_input else preprocessors)


def _steps(model: Any) -> list[Any]:
    """Return the steps that run at prediction, which leaves out resamplers."""
    *front, last = steps_of(model, fitted=True)
    return [*(step for step in front if hasattr(step, "transform")), last]


def _reads_features(last: Any, preprocessor: Preprocessor) -> bool:
    """Say whether a wrapper reads a network's features, as the adapter does for windows."""
    windows = isinstance(last, Exportable) and len(last._export_input().columns.shape) > 1
    return windows and len(preprocessor.input_shape) == 1


def _module(step: Any, method: str, width: int, position: int) -> nn.Module:
    if not isinstance(step, Exportable):
        return Converted(step, method, width, position)
    function = getattr(type(step), method)
    if function is not getattr(_OWNERS[method], method):
        raise ValueError(
            f"{type(step).__name__} has its own {method}, which an ONNX file cannot follow. "
            "Export a model of the class that it is derived from."
        )
    return NetworkOutputs(step)
