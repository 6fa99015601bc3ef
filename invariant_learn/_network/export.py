"""A fitted network as a plain torch module or an ONNX file, with nothing about the groups."""

import json
import warnings
from collections import OrderedDict
from os import PathLike
from typing import Any

import numpy as np
import torch
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._base.extras import require
from .._base.warnings import warn_result
from .._data.preprocessing import CLIP, Preprocessor, chunks
from .._data.tables import MISSING, take
from .._training.devices import plain_torch
from .network import FittedNetwork
from .regression import Regression

# float32 has seven digits. Beyond this many spreads from zero, fewer than four are left.
_FAR_FROM_ZERO = 1e3


class Standardize(nn.Module):
    """`Preprocessor.transform` for numeric rows, as a module."""

    mean: Tensor
    scale: Tensor

    def __init__(self, preprocessor: Preprocessor) -> None:
        super().__init__()
        self.clip = CLIP
        # float64, or a column such as a timestamp would lose its digits to the subtraction.
        self.register_buffer("mean", torch.tensor(preprocessor.true_mean))
        self.register_buffer("scale", torch.tensor(preprocessor.scale))

    def forward(self, X: Tensor) -> Tensor:
        scaled = ((X.to(self.mean.dtype) - self.mean) / self.scale).float()
        return scaled.masked_fill(scaled.isnan(), 0.0).clamp(-self.clip, self.clip)


class Encode(nn.Module):
    """`Preprocessor.transform` for rows in which a category is its position in a list."""

    numeric: Tensor
    source: Tensor
    code: Tensor
    missing: Tensor

    def __init__(self, preprocessor: Preprocessor) -> None:
        super().__init__()
        self.standardize = Standardize(preprocessor)
        source, code, missing = zip(
            *(
                (position, float(i), name == MISSING)
                for position, names in preprocessor.categories.items()
                for i, name in enumerate(names)
            ),
            strict=True,
        )
        self.has_numbers = bool(preprocessor.numeric)
        self.register_buffer("numeric", torch.tensor(preprocessor.numeric, dtype=torch.long))
        self.register_buffer("source", torch.tensor(source))
        self.register_buffer("code", torch.tensor(code, dtype=torch.float32))
        self.register_buffer("missing", torch.tensor(missing))

    def forward(self, X: Tensor) -> Tensor:
        given = X.index_select(1, self.source).float()
        one_hot = ((given == self.code) | (given.isnan() & self.missing)).float()
        if not self.has_numbers:
            return one_hot
        return torch.cat([self.standardize(X.index_select(1, self.numeric)), one_hot], 1)


class WideHead(nn.Module):
    """A head whose weights and outputs are float64, for a target far from zero."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = linear

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features.to(self.linear.weight.dtype))


def _far_from_zero(centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.abs(centre) > _FAR_FROM_ZERO * scale


@torch.no_grad()
def _in_units(head: nn.Linear, task: Regression) -> nn.Module:
    """Fold the targets' scaling into the head."""
    wide = _far_from_zero(task.centre, task.scale).any()
    head = head.double() if wide else head
    scale, centre = (head.bias.new_tensor(values) for values in (task.scale, task.centre))
    head.weight.mul_(scale[:, None])
    head.bias.mul_(scale).add_(centre)
    return WideHead(head) if wide else head


def _remove_notes(message: Any) -> None:
    """Clear the exporter's stack traces, which hold local paths, at every depth of a file."""
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                _remove_notes(part)


class _Outputs(nn.Module):
    """The graph of an ONNX file."""

    def __init__(self, module: nn.Sequential, probabilities: bool, flat: bool) -> None:
        super().__init__()
        self.body, self.head = module[:-1], module[-1]
        self.scaled = not isinstance(module[0], nn.Identity)
        self.probabilities, self.flat = probabilities, flat

    def forward(self, X: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(X if self.scaled else X.float())
        outputs = self.head(features)
        if self.probabilities:
            return outputs.softmax(1), features
        return outputs.select(1, 0) if self.flat else outputs, features


class Exportable:
    """The exports of a classifier or a regressor."""

    _network: FittedNetwork

    @plain_torch()
    def to_torch(self) -> nn.Sequential:
        """Return a copy of the fitted network as a plain module on the CPU, in eval mode.

        It maps unscaled rows, as `export_rows` gives them, to logits in the order of
        ``classes_``, or to a regressor's predictions with a column for each target. Its parts
        are ``scale``, ``encoder`` and ``head``, so ``module[:-1]`` gives the features. The outputs
        are float32, or float64 if a target lies over 1,000 times its spread from zero.
        """
        check_is_fitted(self)
        preprocessor, model = self._network.preprocessor, self._network.net.module_
        scale = Encode if preprocessor.categories else Standardize
        head, task = model.head.plain().cpu(), self._network.schema.task
        parts = OrderedDict[str, nn.Module](
            scale=scale(preprocessor) if preprocessor.enabled else nn.Identity(),
            encoder=model.encoder.plain(),
            head=_in_units(head, task) if isinstance(task, Regression) else head,
        )
        return nn.Sequential(parts).cpu().eval()

    def export_rows(self, X: Any, dtype: Any = "float32") -> np.ndarray:
        """Return X as the numbers that `to_torch` and `to_onnx` take. Numeric X needs no help.

        The columns are those of ``fit``, without ``group_column``. A date is its seconds since
        1970 in UTC, and a missing value is NaN. A text or category is its position in that
        column's list in `export_categories`, or -1 if it is not there.
        """
        check_is_fitted(self)
        X, preprocessor = self._network.schema.columns.read(X)[0], self._network.preprocessor
        parts = (take(X, part) for part in chunks(X.shape[0], preprocessor.input_shape))
        return np.concatenate([preprocessor.as_numbers(part).astype(dtype) for part in parts])

    def export_categories(self) -> dict[Any, list[str]]:
        """Return the known values of each text or categorical column, as text, by column name."""
        check_is_fitted(self)
        names, categories = self._column_names(), self._network.preprocessor.categories
        return {names[position]: list(values) for position, values in categories.items()}

    @plain_torch()
    def to_onnx(
        self, path: str | PathLike[str], dtype: Any = "float32", *, category_names: bool = True
    ) -> None:
        """Write the model as one ONNX file, with scaling and imputation. Needs the ``onnx`` extra.

        The input ``X`` takes any number of rows, as `export_rows` gives them. The outputs are
        ``probabilities`` (a regressor's ``prediction``, of the type that `to_torch` gives) and
        ``features``. The file's metadata lists ``columns``, ``categories`` and ``classes`` as JSON.

        Parameters
        ----------
        path : path
        dtype : "float32" or "float64", default="float32"
            The type of ``X``. Columns far from zero, such as dates, need "float64".
        category_names : bool, default=True
            ``categories`` holds the values of the text columns as they stood in the training
            rows, and those may name people or places. False leaves it out.
        """
        module, preprocessor = self.to_torch(), self._network.preprocessor
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype must be 'float32' or 'float64', not {dtype!r}.")
        onnx, _ = (require(name, name, "onnx") for name in ("onnx", "onnxscript"))
        if np.dtype(dtype) == np.float32:
            self._warn_if_digits_are_lost()
        classes = is_classifier(self)
        graph = _Outputs(module, classes, getattr(self._network.schema.task, "flat", False))
        rows = torch.from_numpy(np.zeros((3, *preprocessor.input_shape), dtype=dtype))
        with warnings.catch_warnings(action="ignore"):  # the exporter's own deprecations
            program = torch.onnx.export(
                graph.eval(),
                (rows,),
                input_names=["X"],
                output_names=["probabilities" if classes else "prediction", "features"],
                dynamic_shapes=({0: torch.export.Dim("rows")},),
                dynamo=True,
                verbose=False,
            )
        assert program is not None
        proto = program.model_proto
        if proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value:
            raise ValueError(
                "torch could export this network only for a fixed number of rows. Upgrade torch, "
                "or keep the backbone from branching on the size of its batch."
            )
        _remove_notes(proto)
        described: dict[str, Any] = {"columns": self._column_names()}
        if category_names:
            described["categories"] = {str(n): v for n, v in self.export_categories().items()}
        if classes:
            described["classes"] = vars(self)["classes_"].tolist()
        onnx.helper.set_model_props(
            proto, {key: json.dumps(value, default=str) for key, value in described.items()}
        )
        onnx.save(proto, path, format="protobuf")

    def _column_names(self) -> list[Any]:
        columns = self._network.schema.columns
        return columns.names or list(range(columns.shape[0]))

    def _warn_if_digits_are_lost(self) -> None:
        preprocessor, names = self._network.preprocessor, self._column_names()
        far = np.flatnonzero(_far_from_zero(preprocessor.true_mean, preprocessor.scale))
        if len(far):
            warn_result(
                f"The columns {[names[preprocessor.numeric[i]] for i in far[:5]]} lie far from "
                "zero for their spread, and may lose digits in float32. Pass dtype='float64'."
            )
