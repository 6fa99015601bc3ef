"""One thin class for each method. The mathematics is in ``objectives``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .._base.sklearn_api import COUNT, NON_NEGATIVE, fraction, one_of
from ..objectives import Objective, Setup
from ..objectives._afl import AFL
from ..objectives._am import AM
from ..objectives._apm import APM
from ..objectives._coral import CORAL
from ..objectives._crossgrad import CrossGrad
from ..objectives._revgrad import RevGrad
from .classifier import InvariantClassifier
from .docstrings import documented
from .parameters import SIZES, layer_sizes

_COMMON = InvariantClassifier._parameter_constraints
_MATCHING = {"gamma": [fraction("left")], "conditional": ["boolean"]}
_DISCRIMINATOR = {"discriminator_layer_sizes": SIZES}
ADVERSARIAL = _DISCRIMINATOR | {"kappa": [COUNT]}
APM_CONSTRAINTS = {
    **_MATCHING,
    **ADVERSARIAL,
    "distance": [one_of("kl", "l2")],
    "perception": [one_of("output", "hidden")],
}


def _hidden(sizes: Sequence[int]) -> list[int]:
    return layer_sizes(sizes, "discriminator_layer_sizes")


def apm_objective(estimator: Any, setup: Setup, kind: type[APM] = APM) -> Objective:
    """Return a new APM objective with the estimator's parameters."""
    return kind(
        setup,
        gamma=estimator.gamma,
        kappa=estimator.kappa,
        conditional=estimator.conditional,
        distance=estimator.distance,
        perception=estimator.perception,
        hidden=_hidden(estimator.discriminator_layer_sizes),
    )


def afl_objective(estimator: Any, setup: Setup, kind: type[AFL] = AFL) -> Objective:
    """Return a new AFL objective with the estimator's parameters."""
    return kind(setup, kappa=estimator.kappa, hidden=_hidden(estimator.discriminator_layer_sizes))


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class APMClassifier(InvariantClassifier):
    """Attribute perception matching: make a discriminator perceive all groups alike.

    Parameters
    ----------
    <lambda_>
    <matching>
    <perception>
    <kappa>
    <discriminator>
    <classifier>
    <common>

    Attributes
    ----------
    <classes>
    <attributes>

    Examples
    --------
    >>> from invariant_learn.datasets import load_watch
    >>> watch = load_watch()
    >>> model = APMClassifier(lambda_=0.1, max_epochs=10, random_state=0)
    >>> model.fit(watch.data, watch.target, groups=watch.groups).transform(watch.data).shape
    (1833, 16)
    """

    gamma: float = 0.7
    conditional: bool = True
    distance: str = "kl"
    perception: str = "output"
    kappa: int = 1
    discriminator_layer_sizes: Sequence[int] = (128,)

    _parameter_constraints: ClassVar = _COMMON | APM_CONSTRAINTS

    def make_objective(self, setup: Setup) -> Objective:
        return apm_objective(self, setup)


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class AFLClassifier(InvariantClassifier):
    """Adversarial feature learning: train the encoder to maximise a discriminator's loss.

    Parameters
    ----------
    <lambda_>
    <kappa>
    <discriminator>
    <classifier>
    <common>

    Attributes
    ----------
    <classes>
    <attributes>
    """

    kappa: int = 1
    discriminator_layer_sizes: Sequence[int] = (128,)

    _parameter_constraints: ClassVar = _COMMON | ADVERSARIAL

    def make_objective(self, setup: Setup) -> Objective:
        return afl_objective(self, setup)


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class RevGradClassifier(InvariantClassifier):
    """Gradient reversal: AFL's game with one simultaneous update of both players.

    Parameters
    ----------
    <lambda_>
    <discriminator>
    <classifier>
    <common>

    Attributes
    ----------
    <classes>
    <attributes>
    """

    discriminator_layer_sizes: Sequence[int] = (128,)

    _parameter_constraints: ClassVar = _COMMON | _DISCRIMINATOR

    def make_objective(self, setup: Setup) -> Objective:
        return RevGrad(setup, hidden=_hidden(self.discriminator_layer_sizes))


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class CrossGradClassifier(InvariantClassifier):
    """Cross-gradient training: also learn from inputs moved towards other groups.

    It aims at accuracy on new groups and makes no attempt to hide the group.

    Parameters
    ----------
    lambda_ : float, default=1.0
        Multiplies the label loss on moved inputs. 1 is the published method, which is tuned
        through ``alpha``; 0 gives the plain network.
    alpha : float, default=0.5
        Share of each network's loss that comes from moved inputs.
    epsilon : float, default=1.0
        How far an input moves, as a multiple of its own loss's gradient.
    <classifier>
    <common>

    Attributes
    ----------
    <classes>
    <attributes>
    """

    alpha: float = 0.5
    epsilon: float = 1.0

    _parameter_constraints: ClassVar = _COMMON | {
        "alpha": [fraction("both")],
        "epsilon": [NON_NEGATIVE],
    }

    def make_objective(self, setup: Setup) -> Objective:
        return CrossGrad(setup, alpha=self.alpha, epsilon=self.epsilon)


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class AMClassifier(InvariantClassifier):
    """Activation matching: pull features towards the other groups' centroids.

    Parameters
    ----------
    <lambda_>
    <matching>
    <classifier>
    <common>

    Attributes
    ----------
    <classes>
    <attributes>
    """

    gamma: float = 0.7
    conditional: bool = True

    _parameter_constraints: ClassVar = _COMMON | _MATCHING

    def make_objective(self, setup: Setup) -> Objective:
        return AM(setup, gamma=self.gamma, conditional=self.conditional)


@documented
class CORALClassifier(InvariantClassifier):
    """Deep CORAL: match the groups' feature means and covariances in each batch.

    A covariance needs several rows, so raise ``batch_size`` when there are many groups.

    Parameters
    ----------
    <lambda_>
    <classifier>
    <common>

    Attributes
    ----------
    <classes>
    <attributes>
    """

    def make_objective(self, setup: Setup) -> Objective:
        return CORAL(setup)
