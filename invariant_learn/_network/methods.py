"""One thin class for each method. The mathematics is in ``objectives``."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, dataclass_transform

from .._base.sklearn_api import COUNT, NON_NEGATIVE, fraction, one_of
from ..objectives import Objective, Setup
from ..objectives._apm import AM, APM
from ..objectives._baselines import AFL, CORAL, CrossGrad, RevGrad
from .classifier import InvariantClassifier
from .parameters import SIZES, Documented, documented, layer_sizes

_CONSTRAINTS: dict[str, list[Any]] = {
    "gamma": [fraction("left")],
    "conditional": ["boolean"],
    "distance": [one_of("kl", "l2")],
    "perception": [one_of("output", "hidden")],
    "kappa": [COUNT],
    "discriminator_layer_sizes": SIZES,
    "alpha": [fraction("both")],
    "epsilon": [NON_NEGATIVE],
}


@dataclass_transform(kw_only_default=True, eq_default=False)
def method(cls: Documented) -> Documented:
    """Give a method's estimator its constructor, its parameters' constraints and its docstring."""
    kind: Any = dataclass(cls, kw_only=True, eq=False, repr=False)
    own = {f.name: _CONSTRAINTS[f.name] for f in fields(kind) if f.name in _CONSTRAINTS}
    kind._parameter_constraints = kind._parameter_constraints | own
    return documented(cls)


def _hidden(sizes: Sequence[int]) -> list[int]:
    return layer_sizes(sizes, "discriminator_layer_sizes")


@dataclass(kw_only=True, eq=False, repr=False)
class APMMethod:
    """What APM's classifier and regressor share."""

    gamma: float = 0.7
    conditional: bool = True
    distance: str = "kl"
    perception: str = "output"
    kappa: int = 1
    discriminator_layer_sizes: Sequence[int] = (128,)

    _objective_class: ClassVar[type[APM]] = APM

    def make_objective(self, setup: Setup) -> Objective:
        """Return a new objective with this estimator's parameters."""
        return self._objective_class(
            setup,
            gamma=self.gamma,
            kappa=self.kappa,
            conditional=self.conditional,
            distance=self.distance,
            perception=self.perception,
            hidden=_hidden(self.discriminator_layer_sizes),
        )


@dataclass(kw_only=True, eq=False, repr=False)
class AFLMethod:
    """What AFL's classifier and regressor share."""

    kappa: int = 1
    discriminator_layer_sizes: Sequence[int] = (128,)

    _objective_class: ClassVar[type[AFL]] = AFL

    def make_objective(self, setup: Setup) -> Objective:
        """Return a new objective with this estimator's parameters."""
        hidden = _hidden(self.discriminator_layer_sizes)
        return self._objective_class(setup, kappa=self.kappa, hidden=hidden)


@method
class APMClassifier(APMMethod, InvariantClassifier):
    """Attribute perception matching: make a discriminator perceive all groups alike.

    Parameters
    ----------
    <lambda_>
    <matching>
    <perception>
    <kappa>
    <discriminator>
    <classifier_ending>

    Examples
    --------
    >>> from invariant_learn.datasets import load_watch
    >>> watch = load_watch()
    >>> model = APMClassifier(lambda_=0.1, max_epochs=10, random_state=0)
    >>> model.fit(watch.data, watch.target, groups=watch.groups).transform(watch.data).shape
    (1833, 16)
    """


@method
class AFLClassifier(AFLMethod, InvariantClassifier):
    """Adversarial feature learning: train the encoder to maximise a discriminator's loss.

    Parameters
    ----------
    <lambda_>
    <kappa>
    <discriminator>
    <classifier_ending>
    """


@method
class RevGradClassifier(InvariantClassifier):
    """Gradient reversal: AFL's game with one simultaneous update of both players.

    Parameters
    ----------
    <lambda_>
    <discriminator>
    <classifier_ending>
    """

    discriminator_layer_sizes: Sequence[int] = (128,)

    def make_objective(self, setup: Setup) -> Objective:
        return RevGrad(setup, hidden=_hidden(self.discriminator_layer_sizes))


@method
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
    <classifier_ending>
    """

    alpha: float = 0.5
    epsilon: float = 1.0

    def make_objective(self, setup: Setup) -> Objective:
        return CrossGrad(setup, alpha=self.alpha, epsilon=self.epsilon)


@method
class AMClassifier(InvariantClassifier):
    """Activation matching: pull features towards the other groups' centroids.

    Parameters
    ----------
    <lambda_>
    <matching>
    <classifier_ending>
    """

    gamma: float = 0.7
    conditional: bool = True

    def make_objective(self, setup: Setup) -> Objective:
        return AM(setup, gamma=self.gamma, conditional=self.conditional)


@method
class CORALClassifier(InvariantClassifier):
    """Deep CORAL: match the groups' feature means and covariances in each batch.

    A covariance needs several rows, so raise ``batch_size`` when there are many groups.

    Parameters
    ----------
    <lambda_>
    <classifier_ending>
    """

    def make_objective(self, setup: Setup) -> Objective:
        return CORAL(setup)
