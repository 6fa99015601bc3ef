"""Write a fitted model and its scikit-learn steps as an ONNX file, and encode rows for it."""

import json
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from .._base.extras import require
from .._base.routing import nested_estimators
from .._base.saving import atomic_write
from .._data.inputs import Columns
from .._data.preprocessing import Preprocessor, chunks
from .._data.roles import is_named_like_an_id, naming_groups
from .._data.tables import Table, is_text, take
from .._training.devices import plain_torch
from .._warnings import quiet, warn_privacy, warn_result
from .network import FittedNetwork
from .plain import far_from_zero, plain_network

ADVICE = (
    "Use one of this package's networks as the estimator, with no steps before it: it scales, "
    "imputes and encodes text itself."
)
NO_TEXT = (
    "X holds text or categories, which an ONNX export can encode only for this package's "
    f"networks. {ADVICE} Or encode the columns as numbers before fit."
)
OPSET = 18  # one that both torch and skl2onnx write
_MIN_ROWS, _MAX_ROWS = 100, 2000
_MIN_AGREEMENT = 0.99
_TOLERANCE = 0.05  # of a class's score, or in standard deviations of a prediction
_TOO_FAR_FOR_FLOAT32 = 1e4  # spreads from zero, at which three of its seven digits are left
_MOST_LISTED = 20  # categories of a column. More may be people, whatever they look like
# An address, a number such as a phone's or "p01", or a first and a last name.
_LIKE_AN_ID = re.compile(r"@|\d{3}|^[A-Za-z]{1,12}[-_ ]?\d\d+$|^[A-Z][a-z]+,? [A-Z][a-z]+$")


class Converted(nn.Module):
    """A placeholder for one method of a fitted step, which `splice` replaces in the file."""

    def __init__(self, step: Any, method: str, width: int, position: int) -> None:
        """``width`` is the number of columns that the method returns."""
        super().__init__()
        self.name, self.width, self.operator = type(step).__name__, width, f"Step{position}"
        if not hasattr(torch.onnx, "ops"):
            raise ValueError(f"Exporting {self.name} to ONNX needs torch 2.8 or later. Upgrade it.")
        skl2onnx = require("skl2onnx", "skl2onnx", "onnx")
        options = {"zipmap": False} if hasattr(step, "predict_proba") else None
        try:
            rows = np.zeros((1, step.n_features_in_), dtype=np.float32)
            model = skl2onnx.to_onnx(step, rows, options=options, target_opset={"": OPSET})
        except Exception as error:  # each converter fails in its own way
            raise ValueError(
                f"skl2onnx cannot convert {self.name} to ONNX, for rows that are one array of "
                f"numbers. {ADVICE} It said: {str(error)[:200]}"
            ) from error
        self.model = require("onnx", "onnx", "onnx").compose.add_prefix(model, f"{self.operator}_")
        self.output = self.model.graph.output[0 if method == "predict" else -1].name

    def forward(self, X: Tensor) -> Tensor:
        shape = X.shape[0], self.width
        return torch.onnx.ops.symbolic(
            f"converted::{self.operator}", [X.float()], dtype=torch.float32, shape=shape, version=1
        )


def splice(proto: Any, steps: list[Converted]) -> None:
    """Put each step's nodes in the place of its placeholder."""
    if not steps:
        return
    onnx = require("onnx", "onnx", "onnx")
    make_node = onnx.helper.make_node
    by_operator, nodes = {step.operator: step for step in steps}, []
    versions = {entry.domain: entry.version for entry in proto.opset_import}
    for node in proto.graph.node:
        if node.domain != "converted":
            nodes.append(node)
            continue
        step = by_operator[node.op_type]
        graph = step.model.graph
        nodes.append(make_node("Identity", node.input, [graph.input[0].name]))
        nodes += graph.node
        nodes.append(make_node("Cast", [step.output], node.output, to=onnx.TensorProto.FLOAT))
        proto.graph.initializer.extend(graph.initializer)
        for entry in step.model.opset_import:
            versions[entry.domain] = max(entry.version, versions.get(entry.domain, 0))
    del proto.graph.node[:], proto.opset_import[:], versions["converted"]
    proto.graph.node.extend(nodes)
    proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in versions.items())


def rows_to_check(X: Table) -> Any:
    """Return the rows of X to check on, evenly spread if there are many."""
    n_rows = X.shape[0]
    if n_rows < _MIN_ROWS:
        raise ValueError(
            f"check_rows has {n_rows} rows. Pass {_MIN_ROWS} or more. They may be anybody's, "
            "such as the training rows."
        )
    return take(X, np.linspace(0, n_rows - 1, min(n_rows, _MAX_ROWS), dtype=int))


def check_agreement(
    proto: Any,
    rows: np.ndarray,
    X: Any,
    expected: Callable[[Any], np.ndarray],
    steps: list[Converted],
) -> None:
    """Refuse a model that differs from Python on X, of which ``rows`` is the encoding."""
    runtime = require("onnxruntime", "onnxruntime", "onnx")
    names = " and ".join(step.name for step in steps) or "this model"
    try:
        session = runtime.InferenceSession(proto.SerializeToString())
        outputs = session.run(None, {"X": rows})[0]
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        raise ValueError(
            f"ONNX Runtime cannot run the export of {names}. {ADVICE} It said: {str(error)[:200]}"
        ) from error
    numeric = proto.graph.output[0].name == "prediction"
    if (share := _agreement(outputs, expected(X), numeric)) < _MIN_AGREEMENT:
        raise ValueError(
            f"The ONNX export of {names} agrees with Python on only {share:.1%} of check_rows, so "
            "no file was written. " + (_causes(rows) if steps else "Try dtype='float64'.")
        )
    if not steps:
        return
    # skl2onnx sends a missing value down another branch of a forest than scikit-learn does.
    missing_mask = np.random.default_rng(0).random(rows.shape) < 0.1
    try:
        with quiet():
            wanted = expected(_with_missing(X, missing_mask))
    except ValueError:  # Python takes no such rows, so there is nothing to agree with
        return
    outputs = session.run(None, {"X": np.where(missing_mask, np.nan, rows)})[0]
    if _agreement(outputs, wanted, numeric) < _MIN_AGREEMENT:
        warn_result(
            f"On rows with missing values, the ONNX export of {names} decides otherwise than "
            "Python. Give the file no such rows, or fit again with a SimpleImputer as first step."
        )


def _causes(rows: np.ndarray) -> str:
    missing = "It may treat missing values otherwise: put a SimpleImputer first. "
    return f"skl2onnx converts it inexactly. {missing * bool(np.isnan(rows).any())}{ADVICE}"


def _with_missing(X: Any, missing_mask: np.ndarray) -> Any:
    return (
        X.mask(missing_mask) if isinstance(X, pd.DataFrame) else np.where(missing_mask, np.nan, X)
    )


def _agreement(outputs: np.ndarray, expected: np.ndarray, numeric: bool) -> float:
    """Return the share of rows with close outputs and, among classes, the same decision."""
    close = np.abs(outputs - expected) <= _TOLERANCE * (expected.std(0) if numeric else 1)
    close = close.reshape(len(close), -1).all(1)
    return float(np.mean(close if numeric else close & (outputs.argmax(1) == expected.argmax(1))))


@dataclass(frozen=True)
class ExportInput:
    """The input of an export: its columns, and every the preprocessors that read them."""

    columns: Columns
    preprocessors: list[Preprocessor]

    @property
    def names(self) -> list[Any]:
        return self.columns.names or list(range(self.columns.shape[0]))

    @property
    def categories(self) -> dict[int, list[str]]:
        """Each text column's categories: the first preprocessor's, then any that others add."""
        merged: dict[int, list[str]] = {}
        for preprocessor in self.preprocessors:
            for position, names in preprocessor.categories.items():
                merged[position] = list(dict.fromkeys([*merged.get(position, ()), *names]))
        return merged

    def rows(self, X: Any, dtype: Any) -> np.ndarray:
        X = self.columns.read(X)[0]
        if not self.preprocessors and hasattr(X, "items") and any(is_text(c) for _, c in X.items()):
            raise ValueError(NO_TEXT)
        times = self.preprocessors[0].times if self.preprocessors else None
        coding = Preprocessor(self.columns.shape, True, self.categories, times=times)
        parts = (take(X, part) for part in chunks(X.shape[0], self.columns.shape))
        dtype = self.dtype(dtype)
        return np.concatenate([coding.as_numbers(part).astype(dtype) for part in parts])

    def dtype(self, asked: Any) -> np.dtype:
        """Return the type of the input. "auto" is float32, unless that would lose digits."""
        far = dict.fromkeys(
            self.names[own.numeric[i]]
            for own in self.preprocessors
            for i in np.flatnonzero(far_from_zero(own.true_mean, own.scale, _TOO_FAR_FOR_FLOAT32))
        )
        if isinstance(asked, str) and asked == "auto":
            return np.dtype(np.float64 if far else np.float32)
        if np.dtype(asked) not in (np.float32, np.float64):
            raise ValueError(f"dtype must be 'auto', 'float32' or 'float64', not {asked!r}.")
        if far and np.dtype(asked) == np.float32:
            raise ValueError(
                f"The columns {list(far)[:5]} lie so far from zero, for their spread, that float32 "
                "would round their signal away. Leave dtype at 'auto', or subtract an origin."
            )
        return np.dtype(asked)

    def published_names(self, ids: list[Any]) -> list[Any]:
        """Return the columns' names, with "column_3" for one such as "user_smith"."""
        naming = naming_groups([*map(str, self.names)], ids)
        if any(naming):
            warn_privacy(
                f"Columns such as {self.names[naming.index(True)]!r} name people or groups, so "
                "the file lists them by position."
            )
        return [f"column_{i}" if naming[i] else name for i, name in enumerate(self.names)]

    def published_categories(
        self, names: list[Any], ids: list[Any], group_names: frozenset[str], every: bool
    ) -> dict[str, list[str]]:
        """Return the lists by column name: ``every`` one, or those that name nobody."""
        lists = {str(names[position]): v for position, v in self.categories.items() if v}
        withheld = [
            name
            for name, values in lists.items()
            # One name in common, such as "Other", is a coincidence.
            if len(group_names & set(values)) > 1 or (not every and _may_be_ids(name, values, ids))
        ]
        if withheld:
            warn_privacy(
                f"The columns {withheld} may name people or groups, so the file does not list "
                "their categories. Whoever encodes rows needs export_categories() from you."
            )
        return {name: values for name, values in lists.items() if name not in withheld}


def _may_be_ids(name: str, values: list[str], ids: list[Any]) -> bool:
    if is_named_like_an_id(name) or len(values) > _MOST_LISTED:
        return True
    return any(map(_LIKE_AN_ID.search, values)) or any(naming_groups(values, ids))


def _known_ids(model: Any) -> list[Any]:
    """Return the groups that a model, or any estimator inside it, was fitted on."""
    parts = nested_estimators([model, vars(model)], set())
    groups = (group for part in parts for group in getattr(part, "groups_", ()))
    return [name for group in groups for name in (group if isinstance(group, tuple) else [group])]


@dataclass(frozen=True)
class ExportGraph:
    """What an ONNX file computes, and the metadata that it carries."""

    module: nn.Module
    outputs: list[str]
    expected: Callable[[Any], np.ndarray]  # the first output as Python computes it, of a user's X
    metadata: dict[str, Any] = field(default_factory=dict)
    group_names: frozenset[str] = frozenset()


class OnnxExport:
    """``to_onnx`` and its encoding, for a class that describes its input and its graph."""

    def _export_input(self) -> ExportInput:
        raise NotImplementedError

    def _export_graph(self) -> ExportGraph:
        raise NotImplementedError

    def export_rows(self, X: Any, dtype: Any = "auto") -> np.ndarray:
        """Return X as the numbers that an export takes. Numeric X needs no help.

        The columns are those of ``fit``, without ``group_column``. A date is its seconds since
        1970 in UTC, and a missing value is NaN. A text or category is its position in that
        column's list in `export_categories`, or -1 if it is not there.
        """
        return self._export_input().rows(X, dtype)

    def export_categories(self) -> dict[Any, list[str]]:
        """Return the known values of each text or categorical column, as text, by column name."""
        export_input = self._export_input()
        return {
            export_input.names[position]: values
            for position, values in export_input.categories.items()
        }

    @plain_torch()
    def to_onnx(
        self,
        path: str | PathLike[str],
        dtype: Any = "auto",
        *,
        category_names: bool | str = "auto",
        check_rows: Any = None,
    ) -> None:
        """Write the model as one ONNX file, with scaling and imputation. Needs the ``onnx`` extra.

        The input ``X`` takes any number of rows, as `export_rows` gives them. The first output is
        ``probabilities``, a fair rule's ``scores`` or a regressor's ``prediction``. A network also
        gives ``features``. The metadata lists ``columns``, ``categories`` and ``classes`` as JSON.
        A personal predictor's file is personal data. See docs/saving.md.

        Parameters
        ----------
        path : path
        dtype : "auto", "float32" or "float64", default="auto"
            The type of ``X``. "auto" is float32, or float64 if a column lies far from zero, as
            timestamps do. `export_rows` chooses alike.
        category_names : "auto" or bool, default="auto"
            ``categories`` holds the values of the text columns as they stood in the training
            rows. "auto" leaves out a column that may name people, by its name, its values or
            their number. True lists those too, and False lists none. Unless it is True,
            columns whose names hold the groups' ids are listed by position.
        check_rows : array or DataFrame, optional
            At least 100 typical rows, of anybody, as ``predict`` takes them. The file is written
            only if ONNX Runtime agrees with Python on 99% of them, and it keeps none. Required
            if skl2onnx has to convert a part: any but this package's networks.
        """
        export_input = self._export_input()
        dtype = export_input.dtype(dtype)
        onnx, _ = (require(name, name, "onnx") for name in ("onnx", "onnxscript"))
        graph = self._export_graph()
        converted = [part for part in graph.module.modules() if isinstance(part, Converted)]
        if converted and check_rows is None:
            raise ValueError(
                f"{converted[0].name} is converted by skl2onnx, whose files do not always decide "
                "as scikit-learn does. Pass check_rows=, with 100 or more rows such as the "
                "training rows, and the ONNX file is tested on them."
            )
        checked = (
            None if check_rows is None else rows_to_check(export_input.columns.read(check_rows)[0])
        )
        example = np.zeros((3, *export_input.columns.shape), dtype=dtype)
        proto = _traced(graph, example, OPSET if converted else None)
        splice(proto, converted)
        _remove_notes(proto)
        if checked is not None:
            check_agreement(
                proto, export_input.rows(checked, dtype), checked, graph.expected, converted
            )
        every = bool(category_names) and category_names != "auto"
        ids = [] if every else _known_ids(self)
        metadata: dict[str, Any] = {"columns": export_input.published_names(ids)}
        if category_names:
            metadata["categories"] = export_input.published_categories(
                metadata["columns"], ids, graph.group_names, every
            )
        if hasattr(self, "classes_"):
            metadata["classes"] = self.classes_.tolist()
        metadata |= graph.metadata
        if "personal_data" in metadata:
            warn_privacy(metadata["personal_data"])
        onnx.helper.set_model_props(
            proto, {key: json.dumps(value, default=str) for key, value in metadata.items()}
        )
        with atomic_write(path) as draft:
            onnx.save(proto, draft, format="protobuf")


class Exportable(OnnxExport):
    """The exports of a network that classifies or regresses."""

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
        return plain_network(self._network)

    def _export_input(self) -> ExportInput:
        check_is_fitted(self)
        return ExportInput(self._network.schema.columns, [self._network.preprocessor])

    def _export_graph(self: Any) -> ExportGraph:
        if is_classifier(self):
            first, expected = "probabilities", self.predict_proba
        else:
            first, expected = "prediction", self.predict
        return ExportGraph(NetworkOutputs(self), [first, "features"], expected)


class NetworkOutputs(nn.Module):
    """From unscaled rows to a network's ``predict_proba`` or ``predict``, and its features."""

    def __init__(self, estimator: Any) -> None:
        super().__init__()
        module = estimator.to_torch()
        self.body, self.head = module[:-1], module[-1]
        self.scaled = not isinstance(module[0], nn.Identity)
        self.probabilities = is_classifier(estimator)
        self.flat = getattr(estimator._network.schema.task, "flat", False)

    def forward(self, X: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(X if self.scaled else X.float())
        outputs = self.head(features)
        if self.probabilities:
            return outputs.softmax(1), features
        return outputs.select(1, 0) if self.flat else outputs, features


def _traced(graph: ExportGraph, rows: np.ndarray, opset: int | None) -> Any:
    """Return the graph as an ONNX model for any number of rows like these."""
    with warnings.catch_warnings(action="ignore"):  # the exporter's own deprecations
        program = torch.onnx.export(
            graph.module.eval(),
            (torch.from_numpy(rows),),
            input_names=["X"],
            output_names=graph.outputs,
            dynamic_shapes=({0: torch.export.Dim("rows")},),
            opset_version=opset,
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
    return proto


def _remove_notes(message: Any) -> None:
    """Clear the exporter's stack traces, which hold local paths, at every depth of a file."""
    for part, value in message.ListFields():
        if part.name in ("doc_string", "metadata_props"):
            message.ClearField(part.name)
        elif part.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                _remove_notes(inner)
