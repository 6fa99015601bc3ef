"""Build a net from an estimator's settings, and hold all that a fit leaves behind as one value."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import torch
from skorch.callbacks import EarlyStopping
from torch import nn

from .._data.inputs import Columns
from .._data.preprocessing import Preprocessor
from .._data.tables import Table, take
from .._training.callbacks import copied
from .._training.devices import has_float64, plain_torch, seeded
from .._training.model import Model
from .._training.net import Net
from .._training.rows import Rows, chunk_slices
from .._training.state import import_state
from ..backbones._encoders import Encoder, StackedLinear, TableEncoder, make_encoder
from ..objectives import Objective, Setup
from ..objectives._apm import TableTooLarge
from ..objectives._base import Plain, Separate
from .data import Classification, Schema
from .fingerprints import Fingerprints

_SMALLER_TABLE = {"conditional": "conditional=False", "perception": "perception='hidden'"}


@dataclass(frozen=True)
class Settings:
    """An estimator as a fit found it, safe from ``set_params``. A subclass sets the ``extras``."""

    kind: type
    parameters: dict[str, Any]
    extras: dict[str, Any]

    @classmethod
    def of(cls, estimator: Any) -> "Settings":
        stale = "_network", "net_", "feature_names_in_"
        extras = {name: value for name, value in vars(estimator).items() if name not in stale}
        names = [name for name in estimator.get_params(deep=False) if name in extras]
        return cls(type(estimator), {name: extras.pop(name) for name in names}, extras)

    def estimator(self, **fitted: Any) -> Any:
        """Return an estimator with these settings, whose ``make_objective`` can be asked."""
        blank: Any = object.__new__(self.kind)
        vars(blank).update(self.parameters | self.extras | fitted)
        return blank


@dataclass(frozen=True)
class Method:
    """How the network and its objective are made, with every "auto" decided. It is plain data.

    With ``plain`` the estimator's ``make_objective`` is not asked. ``bounded`` features end in
    a tanh, and ``saturating`` ones in a noisy clip. ``attribute_weights`` gives each attribute an
    objective of its own. The head's outputs are divided by ``temperature``. If a class is rare,
    they start training at the ``log_prior``, and ``intercepts`` are added after the division.
    """

    lambda_: float
    plain: bool
    bounded: bool = False
    attribute_weights: list[float] | None = None
    saturating: bool = False
    input_noise: float = 0.0
    group_shift: float = 0.0
    temperature: float = 1.0
    log_prior: list[float] | None = None
    intercepts: list[float] | None = None
    linear_teacher: bool = False

    _added: ClassVar = {
        "saturating": False,
        "input_noise": 0.0,
        "group_shift": 0.0,
        "temperature": 1.0,
        "log_prior": None,
        "intercepts": None,
        "linear_teacher": False,
    }

    @classmethod
    def at(cls, lambda_: float, attribute_weights: list[float] | None = None) -> "Method":
        """Return the usual method, which is the plain network when ``lambda_`` is 0."""
        return cls(float(lambda_), plain=lambda_ == 0, attribute_weights=attribute_weights)


def layer_sizes(sizes: Any, name: str) -> list[int]:
    """Return a parameter that lists layer widths as a list."""
    sizes = [sizes] if isinstance(sizes, Integral) else list(sizes)
    if not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise ValueError(f"{name} must hold positive integers, such as (256, 64); got {sizes}.")
    return [int(size) for size in sizes]


def suspects(settings: Any) -> str:
    """Return the parameters to lower when training diverges or collapses."""
    return "learning_rate" + " or lambda_" * ("lambda_" in settings.get_params(deep=False))


@plain_torch()
def build_net(
    settings: Any,
    method: Method,
    schema: Schema,
    shape: tuple[int, ...],
    seed: int,
    device: torch.device,
) -> Net:
    """Return a new net for scaled rows of the given shape."""
    generator, task = torch.Generator().manual_seed(seed), schema.task
    hidden = layer_sizes(settings.hidden_layer_sizes, "hidden_layer_sizes")

    classifies, ending = isinstance(task, Classification), "tanh" if method.bounded else "relu"
    if method.saturating:
        ending = "saturating" if classifies else "saturating gently"

    def new_encoder() -> Encoder:
        width = int(settings.n_components)
        return make_encoder(settings.backbone, shape, hidden, width, generator, ending)

    with seeded(seed, torch.device("cpu")):
        encoder = new_encoder()
        head = StackedLinear(encoder.width, task.n_outputs, generator)
        if method.log_prior:
            head.bias.data += head.bias.new_tensor(method.log_prior)
        setup = Setup(
            lambda_=method.lambda_,
            input_shape=shape,
            n_features=encoder.width,
            n_classes=task.n_strata,
            n_groups=len(schema.attributes.groups),
            generator=generator,
            make_encoder=new_encoder,
            label_loss=task.label_loss(),
            fading=method.saturating and classifies and not method.plain,
        )
        model = Model(encoder, head, _objective(settings, method, schema, setup))
    rate = settings.learning_rate
    if isinstance(rate, str):
        rate = 0.002 if method.saturating else 0.003 if isinstance(encoder, TableEncoder) else 0.001
    callbacks = copied(settings.callbacks)
    if getattr(settings, "early_stopping", False):
        stopper = EarlyStopping(patience=settings.n_iter_no_change, load_best=True, sink=_ignore)
        callbacks.append(("early_stopping", stopper))
    return task.make_net(
        model if has_float64(device) else model.float(),
        optimizer=settings.optimizer,
        lr=float(rate),
        weight_decay=float(getattr(settings, "weight_decay", 0)),
        averaging=settings.weight_averaging,
        cuda_graph=settings.cuda_graph,
        progress=bool(settings.verbose),
        suspects=suspects(settings),
        callbacks=callbacks,
        device=device,
    ).initialize()


def _ignore(message: str) -> None:
    """Keep a callback from printing."""


def _objective(settings: Any, method: Method, schema: Schema, setup: Setup) -> Objective:
    if method.plain:
        return Plain(setup)
    try:
        if method.attribute_weights is None:
            return settings.make_objective(setup)
        values = torch.as_tensor(schema.attributes.each())
        return Separate(
            setup,
            values,
            method.attribute_weights,
            lambda **changes: settings.make_objective(replace(setup, **changes)),
        )
    except TableTooLarge as error:
        has = settings.get_params(deep=False)
        fixes = [f", or set {fix}" for name, fix in _SMALLER_TABLE.items() if name in has]
        raise ValueError(f"{error} Merge groups{''.join(fixes)}.") from None


RowFunction = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class FittedNetwork:
    """The net can be built again from the other fields."""

    settings: Settings
    method: Method
    schema: Schema
    preprocessor: Preprocessor
    seed: int
    net: Net
    fingerprints: Fingerprints

    @classmethod
    def build(
        cls,
        settings: Settings,
        method: Method,
        schema: Schema,
        preprocessor: Preprocessor,
        seed: int,
        device: torch.device,
    ) -> "FittedNetwork":
        """Return an untrained network."""
        # A user's make_objective may read classes_ and the like.
        estimator = settings.estimator(**_described(schema))
        net = build_net(estimator, method, schema, preprocessor.shape, seed, device)
        net.read = partial(_read, schema.columns, preprocessor)
        net.encode = partial(_encode, net.read, net.module_)
        settings = Settings.of(estimator)  # with whatever it has set on itself
        return cls(settings, method, schema, preprocessor, seed, net, Fingerprints.none())

    def rebuilt(
        self, state: dict[str, Any], method: Method, device: torch.device | None = None
    ) -> "FittedNetwork":
        """Return a network like this one, with a new net that starts from an exported state."""
        parts = self.settings, method, self.schema, self.preprocessor, self.seed
        network = self.build(*parts, device or torch.device(self.net.device))
        import_state(network.net, state)
        return replace(network, fingerprints=self.fingerprints)

    def attributes(self) -> dict[str, Any]:
        """Return the estimator's fitted attributes."""
        return _described(self.schema) | {"net_": self.net}

    def feature_function(self) -> RowFunction:
        """Return the function from scaled rows to features."""
        return _feature_function(self.net.module_)

    @torch.no_grad()
    def plain_head(self) -> nn.Linear:
        """Return a copy of the head on the CPU, with the calibration folded into it."""
        layer = self.net.module_.head.plain().cpu()
        for parameter in layer.parameters():
            parameter.div_(self.method.temperature)
        if self.method.intercepts:
            layer.bias.add_(layer.bias.new_tensor(self.method.intercepts))
        return layer

    def head_function(self) -> RowFunction:
        """Return the function from features to outputs."""
        # Through torch: alternating with numpy's own threads would make both wait.
        layer = self.plain_head().double().requires_grad_(False)
        return lambda features: layer(torch.from_numpy(features)).numpy()

    def output_function(self) -> RowFunction:
        """Return the function from scaled rows to outputs."""
        features, head = self.feature_function(), self.head_function()
        return lambda rows: head(features(rows))

    def map(self, function: RowFunction, X: Any, dtype: Any = None) -> np.ndarray:
        """Apply a function of scaled rows to a user's X, a chunk at a time.

        The result is float32 for float32 input and float64 otherwise, unless ``dtype`` is given.
        """
        X, _ = self.schema.columns.read(X)
        if dtype is None:
            dtypes = set(X.dtypes) if hasattr(X, "dtypes") else {X.dtype}
            dtype = np.float32 if dtypes == {np.dtype("float32")} else np.float64
        result, start = np.empty(0), 0
        for rows in scaled_chunks(X, self.preprocessor):
            values = function(rows)
            if not start:
                result = np.empty((X.shape[0], *values.shape[1:]), dtype=dtype)
            result[start : start + len(rows)] = values
            start += len(rows)
        return result

    def sample_features(self, rows: Rows, limit: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the features of at most ``limit`` training rows, and which rows those are."""
        index = np.arange(len(rows))
        if len(rows) > limit:
            index = np.sort(np.random.default_rng(self.seed).choice(index, limit, replace=False))
        return np.vstack(list(map(self.feature_function(), rows.arrays(index)))), index


def _described(schema: Schema) -> dict[str, Any]:
    attributes = schema.attributes
    edges = {attributes.names[position]: cuts for position, cuts in attributes.edges.items()}
    groups = {"groups_": attributes.groups, "bin_edges_": edges}
    return schema.columns.attributes() | schema.task.attributes() | groups


def scaled_chunks(X: Table, preprocessor: Preprocessor) -> Iterator[np.ndarray]:
    """Yield the rows of a checked X in order, ready for the network."""
    for part in chunk_slices(X.shape[0], preprocessor.shape):
        yield preprocessor.transform(take(X, part))


def _read(columns: Columns, preprocessor: Preprocessor, X: Any) -> Iterator[np.ndarray]:
    return scaled_chunks(columns.read(X)[0], preprocessor)


def _encode(read: Callable[[Any], Iterator[np.ndarray]], model: Model, X: Any) -> np.ndarray:
    return np.vstack(list(map(_feature_function(model), read(X))))


def _feature_function(model: Model) -> RowFunction:
    """The built-in MLP runs in float64, so that a row does not depend on which come with it."""
    encoder, device, plain = model.eval().encoder, model.head.weight.device, None
    if isinstance(encoder, TableEncoder):
        device = device if has_float64(device) else torch.device("cpu")
        plain = encoder.plain().to(device).double()

    @plain_torch()
    @torch.no_grad()
    def features(rows: np.ndarray) -> np.ndarray:
        X = torch.from_numpy(rows)
        if plain is None:
            output = encoder(X.float().to(device)[None])[0]
        else:
            output = plain(X.double().to(device))
        if not output.isfinite().all():
            raise ValueError(
                "The network's output is not finite for some rows. They are far outside the "
                "range that it was trained on, or training diverged: check X, then refit with "
                "a lower learning_rate or a weaker penalty."
            )
        return output.cpu().double().numpy()

    return features
