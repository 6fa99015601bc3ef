"""Networks, grids and training budgets. Within a data set every method gets the same."""

from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import torch

import invariant_learn
from invariant_learn import APMClassifier, InvariantClassifier
from invariant_learn.backbones import ImageCNN, SensorCNN, SpeechCNN

METHODS = ("plain", "RevGrad", "AFL", "CrossGrad", "AM", "CORAL", "APM")
# The paper has ReLU features, no perturbed rows and no calibration.
PAPER_RECIPE = {"bottleneck": "relu", "input_noise": 0, "group_shift": 0, "temperature": 1}
# The other data sets are tables, and get the dense network.
BACKBONES = {
    "mnist_r": ImageCNN,
    "speech": SpeechCNN,
    "usc_windows": SensorCNN,
    "opportunity": SensorCNN,
}


@dataclass(frozen=True)
class Options:
    """What the command line chose. ``data`` is None in quick mode, which uses stand-in data."""

    data: Path | None
    out: Path
    full: bool = False
    seeds: int = 1

    @property
    def quick(self) -> bool:
        return self.data is None


@dataclass(frozen=True)
class Budget:
    """How one data set is trained: the same for every method, so that they compare fairly."""

    steps: int
    batch_size: int
    lambdas: tuple[float, ...]
    alphas: tuple[float, ...]
    backbone: type | None = None
    kappa: int = 1
    overrides: dict[str, Any] = field(default_factory=dict)

    def weights(self, method: str) -> tuple[float, ...]:
        """Return the values of lambda, or of CrossGrad's alpha, to choose from."""
        return {"plain": (0.0,), "CrossGrad": self.alphas}.get(method, self.lambdas)


def budget(dataset: str, options: Options) -> Budget:
    """Return the paper's budget with --full, and otherwise one that two cores can afford."""
    backbone = BACKBONES.get(dataset)
    if options.quick:
        return Budget(steps=2, batch_size=32, lambdas=(1.0,), alphas=(0.5,), backbone=backbone)
    steps, batch_size = 300 if dataset == "speech" else 1500, 64
    lambdas, alphas = (0.1, 1.0), (0.25, 0.5)
    if options.full:
        steps, batch_size, alphas = 5000, 128, (0.1, 0.25, 0.5, 0.75, 0.9)
        lambdas = (0.01, 0.1, 1.0, 2.0) if dataset == "mnist_r" else (0.001, 0.01, 0.1, 1.0)
    if dataset == "pacs":
        overrides = {"learning_rate": 5e-5, "n_components": 64}
        return Budget(steps, 64, lambdas, alphas, kappa=4, overrides=overrides)
    return Budget(steps, batch_size, lambdas, alphas, backbone)


def method_of(name: str) -> str:
    """Return the method of a variant's name, such as "APM" of "APM, kappa 4"."""
    return name.partition(",")[0]


def make_model(
    method: str, weight: float, plan: Budget, n_rows: int, seed: int, **changes: Any
) -> InvariantClassifier:
    """Return a method's estimator, set to train for the whole epochs that cover its steps."""
    model = (
        APMClassifier() if method == "plain" else getattr(invariant_learn, f"{method}Classifier")()
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)  # a module draws its first weights when it is made
        backbone = plan.backbone() if plan.backbone else "auto"
    parameters = {
        "alpha" if method == "CrossGrad" else "lambda_": weight,
        "backbone": backbone,
        "batch_size": plan.batch_size,
        "learning_rate": 0.001,
        **PAPER_RECIPE,
        "max_epochs": ceil(plan.steps / ceil(n_rows / plan.batch_size)),
        "random_state": seed,
    }
    if hasattr(model, "kappa"):
        parameters["kappa"] = plan.kappa
    return model.set_params(**parameters | plan.overrides | changes)


def split(groups: np.ndarray, held_out: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the training and validation rows: 80% and 20% of those not held out."""
    train = np.random.default_rng(seed).permutation(len(groups)) < 0.8 * len(groups)
    return ~held_out & train, ~held_out & ~train


def fit_probe(features: np.ndarray, groups: np.ndarray, **settings: Any) -> APMClassifier:
    """Return a plain network of one hidden layer, trained to name the group of each row."""
    probe = APMClassifier(0, hidden_layer_sizes=(), random_state=0, **PAPER_RECIPE, **settings)
    return probe.fit(features, groups, groups=np.arange(len(groups)) % 2)  # unused at lambda 0
