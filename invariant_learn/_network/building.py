"""Build an untrained net from an estimator's settings and what was learned of the data."""

from dataclasses import dataclass, replace

import torch

from .._training.callbacks import copied
from .._training.devices import has_float64, plain_torch, seeded
from .._training.model import Model
from .._training.net import Net
from ..backbones._encoders import Encoder, TableEncoder, make_encoder
from ..backbones._stacked import StackedLinear
from ..objectives import Objective, Setup
from ..objectives._base import Plain
from ..objectives._centroids import TableTooLarge
from ..objectives._separate import Separate
from .data import Schema
from .parameters import Parameters, layer_sizes

_SMALLER_TABLE = {"conditional": "conditional=False", "perception": "perception='hidden'"}


@dataclass(frozen=True)
class Method:
    """How the objective is made. It is plain data.

    With ``plain`` the estimator's ``make_objective`` is not asked. ``bounded`` features end in
    a tanh. ``attribute_weights`` gives each attribute an objective of its own.
    """

    lambda_: float
    plain: bool
    bounded: bool = False
    attribute_weights: list[float] | None = None

    @classmethod
    def at(cls, lambda_: float, attribute_weights: list[float] | None = None) -> "Method":
        """Return the usual method, which is the plain network when ``lambda_`` is 0."""
        return cls(float(lambda_), plain=lambda_ == 0, attribute_weights=attribute_weights)


def suspects(settings: Parameters) -> str:
    """Return the parameters to lower when training diverges or collapses."""
    return "learning_rate" + " or lambda_" * ("lambda_" in settings.get_params(deep=False))


@plain_torch()
def build_net(
    settings: Parameters,
    method: Method,
    schema: Schema,
    shape: tuple[int, ...],
    seed: int,
    device: torch.device,
) -> Net:
    """Return a new net for scaled rows of the given shape."""
    generator, task = torch.Generator().manual_seed(seed), schema.task
    hidden = layer_sizes(settings.hidden_layer_sizes, "hidden_layer_sizes")

    def new_encoder() -> Encoder:
        width = int(settings.n_components)
        return make_encoder(settings.backbone, shape, hidden, width, generator, method.bounded)

    with seeded(seed, torch.device("cpu")):
        encoder = new_encoder()
        head = StackedLinear(encoder.width, task.n_outputs, generator)
        setup = Setup(
            lambda_=method.lambda_,
            input_shape=shape,
            n_features=encoder.width,
            n_classes=task.n_strata,
            n_groups=len(schema.attributes.groups),
            generator=generator,
            make_encoder=new_encoder,
            label_loss=task.label_loss(),
        )
        model = Model(encoder, head, _objective(settings, method, schema, setup))
    rate = settings.learning_rate
    if isinstance(rate, str):
        rate = 0.003 if isinstance(encoder, TableEncoder) else 0.001
    return task.make_net(
        model if has_float64(device) else model.float(),
        optimizer=settings.optimizer,
        lr=float(rate),
        averaging=settings.weight_averaging,
        cuda_graph=settings.cuda_graph,
        progress=bool(settings.verbose),
        suspects=suspects(settings),
        callbacks=copied(settings.callbacks),
        device=device,
    ).initialize()


def _objective(settings: Parameters, method: Method, schema: Schema, setup: Setup) -> Objective:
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
