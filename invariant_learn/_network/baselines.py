"""The estimators that APM is compared with. Their losses are in ``objectives/_baselines.py``.

All share APM's network and training, so each is no more than its own parameters and its objective.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import nn

from .._base.sklearn_api import NON_NEGATIVE, fraction
from ..objectives import Objective, Setup
from ..objectives._apm import AM
from ..objectives._baselines import AFL, CORAL, CrossGrad, RevGrad
from ..objectives._regression import FadingAFL
from .base import CENTROID_CONSTRAINTS, DISCRIMINATOR_CONSTRAINTS, LAYER_SIZES
from .classifier import InvariantClassifier
from .network import layer_sizes
from .regressor import InvariantRegressor


def _discriminator_layers(sizes: Sequence[int]) -> list[int]:
    return layer_sizes(sizes, "discriminator_layer_sizes")


class AFLClassifier(InvariantClassifier):
    """A classifier whose features hide the group, by adversarial feature learning (AFL).

    An encoder turns each row into features, from which a linear head predicts the label and a
    discriminator guesses the group. The encoder is trained to maximise the discriminator's loss.

    Parameters
    ----------
    lambda_ : float, default=1.0
        Weight of the penalty. 0 gives the plain network, which is regularised in the same way.
    kappa : int, default=1
        Steps of the discriminator, on the current batch, for each step of the encoder.
    discriminator_layer_sizes : sequence of int, default=(128,)
        Hidden layers of the discriminator.
    continuous : "auto", bool, or column names, default="auto"
        Which attributes are quantities, such as age. Training cuts those into quantile bins,
        and the probe attacks their true values. "auto" picks fractions with many values, and
        numbers that are named like a quantity, and refuses numbers that may be either.
    attribute_weights : "equal", dict or list, optional
        Remove each attribute column on its own, with this weight times ``lambda_``. By
        default several columns stand for their combinations.
    class_weight : dict or "balanced", optional
        Weights of the classes in the label loss.
    backbone : "auto", "mlp" or torch.nn.Module, default="auto"
        The encoder. "auto" is an MLP for tables, a 1-D CNN for (rows, channels, time) and
        a 2-D CNN for (rows, channels, height, width). A module is copied, and its
        flattened output is the features.
    hidden_layer_sizes : sequence of int, default=(256,)
        Dense layers of a built-in encoder, before the features.
    n_components : int, default=16
        Number of features of a built-in encoder. More features leak more.
    bottleneck : "saturating" or "relu", default="saturating"
        How the built-in MLP's features end. Saturating ones are mostly exactly -1 or 1. They hide
        the group far better, and keep little but the label. "relu" is the paper's.
    input_noise : float or "auto", default="auto"
        Gaussian noise on the training rows, in standard deviations of each input. For the built-in
        MLP, "auto" is chosen on held-out groups, or on held-out rows if there are under three.
        For any other backbone it is 0.
    group_shift : float or "auto", default="auto"
        How far each training row is moved as if it came from an invented group, in standard
        deviations between the real groups. "auto" is chosen together with ``input_noise``.
    weight_decay : float, default=0.0
        Shrink the weights by ``learning_rate * weight_decay`` at each step, as AdamW does.
    early_stopping : bool, default=False
        Hold out ``validation_fraction`` of the rows, and keep the epoch that predicts them best.
        That takes no account of the leak.
    n_iter_no_change : int, default=10
        Stop early after so many epochs without a better validation loss.
    temperature : float or "auto", default="auto"
        The logits are divided by it. "auto" calibrates the built-in MLP's probabilities on the
        same held-out groups, and is 1 for any other backbone.
    max_epochs : int or "auto", default="auto"
        "auto" trains saturating features for 1,500 steps and others for 3,000, a small table for
        fewer, and beyond 20,000 rows longer in proportion to the square root of the rows.
    batch_size : int, default=128
    learning_rate : float or "auto", default="auto"
        "auto" is 0.002 for saturating features, 0.003 for "relu", and 0.001 for any other backbone.
    optimizer : "rmsprop", "adam", "sgd" or callable, default="rmsprop"
        A callable, such as a ``torch.optim`` class, is called as ``(parameters, lr=...)``.
    weight_averaging : bool, default=True
        Keep a running average of the weights over the last part of training.
    preprocess : bool, default=True
        Standardise numbers (clipped at 8), replace missing ones by the mean, and one-hot
        encode text and categories. With False, X must be numeric and complete.
    group_column : str, int or list, optional
        Take the groups from these columns of a DataFrame, in place of ``groups``. They are
        never features, and are optional at prediction.
    validation_fraction : float or "auto", default="auto"
        Share of the rows held out for validation. "auto" holds out 0.1 for
        ``early_stopping`` or a callback that monitors validation, and none otherwise.
    callbacks : list of skorch callbacks, optional
        They are copied; the copies that ran are in ``net_.callbacks_``.
    warm_start : bool, default=False
        Make ``fit`` go on from the last fit, with its scaling, classes and groups.
    device : str or torch.device, default="auto"
        "auto" uses CUDA when it is there. "mps" has been tested on a stand-in only.
    cuda_graph : bool, default=False
        On CUDA, replay the step as a graph. It applies to the built-in MLP with RMSprop
        and no callbacks.
    random_state : int or numpy random generator, optional
        The same integer gives the same model on the same CPU and number of threads.
    verbose : int, default=0
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels.
    groups_ : ndarray
        The sorted groups seen in fit. For a continuous attribute they are the bins' numbers.
    bin_edges_ : dict
        For each continuous attribute, the upper end of each bin but the last.
    input_noise_, group_shift_ : float
        The regularisation that was used.
    linear_teacher_ : bool
        Whether it learned a linear model's predictions, as those did far better on held-out people.
    temperature_ : float
        What the logits are divided by.
    history_ : skorch.history.History
        A list with a dict of losses for each epoch.
    net_ : skorch.NeuralNet
        The net that was trained.
    n_features_in_, feature_names_in_
        The columns seen in fit, without ``group_column``.

    References
    ----------
    Q. Xie et al., "Controllable Invariance through Adversarial Feature Learning", 2017.

    Examples
    --------
    >>> from invariant_learn.datasets import load_watch
    >>> watch = load_watch()
    >>> model = AFLClassifier(lambda_=0.1, max_epochs=10, random_state=0)
    >>> model.fit(watch.data, watch.target, groups=watch.groups).transform(watch.data).shape
    (1833, 16)
    """

    _parameter_constraints: ClassVar = (
        InvariantClassifier._parameter_constraints | DISCRIMINATOR_CONSTRAINTS
    )

    def __init__(
        self,
        lambda_: float = 1.0,
        *,
        kappa: int = 1,
        discriminator_layer_sizes: Sequence[int] = (128,),
        class_weight: dict[Any, float] | str | None = None,
        continuous: Any = "auto",
        attribute_weights: Any = None,
        backbone: str | nn.Module = "auto",
        hidden_layer_sizes: Sequence[int] = (256,),
        n_components: int = 16,
        bottleneck: str = "saturating",
        input_noise: float | str = "auto",
        group_shift: float | str = "auto",
        weight_decay: float = 0.0,
        early_stopping: bool = False,
        n_iter_no_change: int = 10,
        temperature: float | str = "auto",
        max_epochs: int | str = "auto",
        batch_size: int = 128,
        learning_rate: float | str = "auto",
        optimizer: str | Callable[..., torch.optim.Optimizer] = "rmsprop",
        weight_averaging: bool = True,
        preprocess: bool = True,
        group_column: Any = None,
        validation_fraction: float | str = "auto",
        callbacks: Sequence[Any] | None = None,
        warm_start: bool = False,
        device: str | torch.device = "auto",
        cuda_graph: bool = False,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            lambda_=lambda_,
            class_weight=class_weight,
            continuous=continuous,
            attribute_weights=attribute_weights,
            backbone=backbone,
            hidden_layer_sizes=hidden_layer_sizes,
            n_components=n_components,
            bottleneck=bottleneck,
            input_noise=input_noise,
            group_shift=group_shift,
            weight_decay=weight_decay,
            early_stopping=early_stopping,
            n_iter_no_change=n_iter_no_change,
            temperature=temperature,
            max_epochs=max_epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            optimizer=optimizer,
            weight_averaging=weight_averaging,
            preprocess=preprocess,
            group_column=group_column,
            validation_fraction=validation_fraction,
            callbacks=callbacks,
            warm_start=warm_start,
            device=device,
            cuda_graph=cuda_graph,
            random_state=random_state,
            verbose=verbose,
        )
        self.kappa = kappa
        self.discriminator_layer_sizes = discriminator_layer_sizes

    def make_objective(self, setup: Setup) -> Objective:
        """Return a new AFL objective with this estimator's parameters."""
        hidden = _discriminator_layers(self.discriminator_layer_sizes)
        return AFL(setup, kappa=self.kappa, hidden=hidden)


@dataclass(kw_only=True, eq=False, repr=False)
class AFLRegressor(InvariantRegressor):
    """Adversarial feature learning, as in `AFLClassifier`, for a numeric target.

    The parameters that are not listed here, and the attributes, are those of `APMRegressor`.

    Parameters
    ----------
    kappa : int, default=1
        Steps of the discriminator, on the current batch, for each step of the encoder.
    discriminator_layer_sizes : sequence of int, default=(128,)
        Hidden layers of the discriminator.
    """

    kappa: int = 1
    discriminator_layer_sizes: Sequence[int] = (128,)

    _parameter_constraints: ClassVar = (
        InvariantRegressor._parameter_constraints | DISCRIMINATOR_CONSTRAINTS
    )

    def make_objective(self, setup: Setup) -> Objective:
        hidden = _discriminator_layers(self.discriminator_layer_sizes)
        return FadingAFL(setup, kappa=self.kappa, hidden=hidden)


@dataclass(kw_only=True, eq=False, repr=False)
class RevGradClassifier(InvariantClassifier):
    """Gradient reversal: AFL's game, with one simultaneous update of encoder and discriminator.

    The parameters that are not listed here, and the attributes, are those of `APMClassifier`.

    Parameters
    ----------
    discriminator_layer_sizes : sequence of int, default=(128,)
        Hidden layers of the discriminator.
    """

    discriminator_layer_sizes: Sequence[int] = (128,)

    _parameter_constraints: ClassVar = InvariantClassifier._parameter_constraints | {
        "discriminator_layer_sizes": LAYER_SIZES
    }

    def make_objective(self, setup: Setup) -> Objective:
        return RevGrad(setup, hidden=_discriminator_layers(self.discriminator_layer_sizes))


@dataclass(kw_only=True, eq=False, repr=False)
class CrossGradClassifier(InvariantClassifier):
    """Cross-gradient training: also learn from inputs moved towards other groups.

    It aims at accuracy on new groups and makes no attempt to hide the group.
    The parameters that are not listed here, and the attributes, are those of `APMClassifier`.

    Parameters
    ----------
    lambda_ : float, default=1.0
        Multiplies the label loss on moved inputs. 1 is the published method, which is tuned
        through ``alpha``; 0 gives the plain network.
    alpha : float, default=0.5
        Share of each network's loss that comes from moved inputs.
    epsilon : float, default=1.0
        How far an input moves, as a multiple of its own loss's gradient.
    """

    alpha: float = 0.5
    epsilon: float = 1.0

    _parameter_constraints: ClassVar = InvariantClassifier._parameter_constraints | {
        "alpha": [fraction("both")],
        "epsilon": [NON_NEGATIVE],
    }

    def make_objective(self, setup: Setup) -> Objective:
        return CrossGrad(setup, alpha=self.alpha, epsilon=self.epsilon)


@dataclass(kw_only=True, eq=False, repr=False)
class AMClassifier(InvariantClassifier):
    """Activation matching: pull each row's features towards the other groups' centroids.

    The parameters that are not listed here, and the attributes, are those of `APMClassifier`.

    Parameters
    ----------
    gamma : float, default=0.7
        How much of a centroid survives each step, from 0 up to but not including 1.
    conditional : bool, default=True
        Match a row only to centroids of its own label (semantic alignment). That keeps
        what the label itself says about the group; False removes that too.
    """

    gamma: float = 0.7
    conditional: bool = True

    _parameter_constraints: ClassVar = (
        InvariantClassifier._parameter_constraints | CENTROID_CONSTRAINTS
    )

    def make_objective(self, setup: Setup) -> Objective:
        return AM(setup, gamma=self.gamma, conditional=self.conditional)


class CORALClassifier(InvariantClassifier):
    """Deep CORAL: match the groups' feature means and covariances in each batch.

    A covariance needs several rows, so raise ``batch_size`` when there are many groups.
    The parameters and attributes are those of `APMClassifier`, less those of its penalty.
    """

    def make_objective(self, setup: Setup) -> Objective:
        return CORAL(setup)
