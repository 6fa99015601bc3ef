"""Figures 1 and 2: three Gaussians moved by APM's or AFL's penalty, with no label."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from settings import Options, fit_probe
from sklearn.metrics import log_loss
from tasks import Row, Task

from invariant_learn import AFLClassifier, APMClassifier
from invariant_learn.datasets import make_toy_gaussians
from invariant_learn.objectives import Batch, Objective, Setup

DATASETS = ("toy",)
METHODS = {"APM": APMClassifier, "AFL": AFLClassifier}
MAPS = ("affine", "shift")  # the paper's encoder, and one that can only move a group
# The steps at which Figure 2 scores the points, and at which Figure 1 draws them.
PROBED = (0, 1, 2, 3, 5, 7, 10, 15, 20, 25, 30, 35, 40, 45, 50, 60, 70, 80, 100)
DRAWN = (0, 5, 10, 40, 45, 100)
COLOURS = np.array(["tab:blue", "tab:orange", "tab:green"])


class AffineForEachGroup(torch.nn.Module):
    """The toy's encoder: one affine map of the plane for each group, starting as the identity."""

    def __init__(self, shift_only: bool = False) -> None:
        super().__init__()
        self.matrix = torch.nn.Parameter(torch.eye(2).repeat(3, 1, 1), not shift_only)
        self.shift = torch.nn.Parameter(torch.zeros(3, 2))

    def forward(self, batch: Batch) -> torch.Tensor:
        moved = (self.matrix[batch.groups] @ batch.X[..., None])[..., 0]
        return moved + self.shift[batch.groups]


def as_batch(X: np.ndarray, groups: np.ndarray) -> Batch:
    """Return rows as an objective takes them: a stack of one model, one label, equal weights."""
    codes, weight = torch.as_tensor(groups)[None], torch.full((1, len(X)), 1 / len(X))
    return Batch(torch.as_tensor(X).float()[None], torch.zeros_like(codes), codes, weight, weight)


@dataclass(frozen=True)
class Snapshot:
    """The encoded test points, and the objective with its discriminator, at one step."""

    step: int
    points: np.ndarray
    groups: np.ndarray
    objective: Objective


def train(method: str, maps: str, seed: int, steps: int) -> Iterator[Snapshot]:
    """Train the discriminator for 100 steps, then it and the encoder in turn. Yield each step."""
    rng, encoder = np.random.default_rng(seed), AffineForEachGroup(maps == "shift")
    training, test = (make_toy_gaussians(n, random_state=rng) for n in (500, 1000))
    setup = Setup(1.0, (2,), 2, 1, 3, torch.Generator().manual_seed(seed), AffineForEachGroup)
    objective = METHODS[method](discriminator_layer_sizes=(100,)).make_objective(setup)
    players = {"adversary_loss": objective.adversary, "penalty": encoder}
    optimizers = {loss: torch.optim.SGD(net.parameters(), lr=0.1) for loss, net in players.items()}

    def descend(*losses: str) -> None:
        rows = rng.choice(len(training.groups), 128, replace=False)
        batch = as_batch(training.data[rows], training.groups[rows])
        for loss in losses:
            optimizers[loss].zero_grad()
            getattr(objective, loss)(encoder(batch), batch).sum().backward()
            optimizers[loss].step()

    for _ in range(100):
        descend("adversary_loss")
    all_rows = as_batch(training.data, training.groups)
    objective.start([(encoder(all_rows), all_rows)])
    for step in range(steps + 1):
        points = encoder(as_batch(test.data, test.groups))[0].detach().numpy()
        yield Snapshot(step, points, test.groups, objective)
        descend("adversary_loss", "penalty")


def post_hoc_nll(snapshot: Snapshot, epochs: int) -> float:
    """Train a fresh network of the discriminator's shape on half the points; score the rest."""
    points, groups = snapshot.points[::2], snapshot.groups[::2]
    probe = fit_probe(points, groups, n_components=100, learning_rate=0.01, max_epochs=epochs)
    return log_loss(snapshot.groups[1::2], probe.predict_proba(snapshot.points[1::2]))


def tasks(dataset: str, options: Options) -> Iterator[Task]:
    seeds, steps = (1, 2) if options.quick else (10, PROBED[-1])
    for maps, method, seed in product(MAPS, METHODS, range(seeds)):
        key = {"dataset": dataset, "domain": maps, "method": method, "seed": seed, "steps": steps}
        yield Task("toy", run, key)


def run(
    options: Options, dataset: str, domain: str, method: str, seed: int, steps: int
) -> Iterator[Row]:
    for snapshot in train(method, domain, seed, steps):
        if snapshot.step in PROBED:
            nll = post_hoc_nll(snapshot, epochs=2 if options.quick else 25)
            yield {"step": snapshot.step, "metric": "nll", "value": nll}


def draw_snapshot(ax: plt.Axes, snapshot: Snapshot) -> None:
    """Draw the points over the discriminator's regions, and the pull on the first group."""
    centre = snapshot.points.mean(0)
    half_width = max(1.5, 1.1 * np.abs(snapshot.points - centre).max())

    def grid(n: int) -> np.ndarray:
        return np.stack(np.meshgrid(*np.linspace(centre - half_width, centre + half_width, n).T), 2)

    fine, coarse = grid(120), grid(11).reshape(-1, 2)
    regions = snapshot.objective.adversary(torch.tensor(fine).float().view(1, -1, 2)).argmax(2)
    levels = [-0.5, 0.5, 1.5, 2.5]
    ax.contourf(
        *fine.transpose(2, 0, 1), regions.view(120, 120), levels, colors=COLOURS, alpha=0.15
    )
    shown = np.random.default_rng(0).permutation(len(snapshot.groups))[:450]
    ax.scatter(*snapshot.points[shown].T, c=COLOURS[snapshot.groups[shown]], s=4)
    arrows = as_batch(coarse, np.zeros(len(coarse), dtype=int))
    # On a copy, because APM's penalty moves its centroids.
    penalty = copy.deepcopy(snapshot.objective).penalty(arrows.X.requires_grad_(), arrows)
    pull = -torch.autograd.grad(penalty.sum(), arrows.X)[0][0].numpy()
    ax.quiver(*coarse.T, *pull.T, color="black", alpha=0.5, scale=0.4)
    ax.tick_params(labelsize="x-small")


def report(results: pd.DataFrame, options: Options) -> Iterator[tuple[str, pd.DataFrame]]:
    steps = int(results["steps"].max())
    drawn = [step for step in DRAWN if step <= steps]
    size = 2.1 * len(drawn), 4.4
    figure, axes = plt.subplots(2, len(drawn), figsize=size, squeeze=False, layout="constrained")
    for row, method in zip(axes, METHODS, strict=True):
        for snapshot in train(method, "affine", 0, steps):
            if snapshot.step in drawn:
                ax = row[drawn.index(snapshot.step)]
                draw_snapshot(ax, snapshot)
                ax.set_title(f"{method}, step {snapshot.step}", fontsize="medium")
    figure.savefig(options.out / "figure1.png", dpi=80)

    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
    for ax, (maps, runs) in zip(axes, results.groupby("domain"), strict=False):
        for method, rows in runs.groupby("method"):
            curves = rows.pivot_table("value", "step", "seed")
            colour = "tab:blue" if method == "APM" else "tab:red"
            ax.plot(curves, color=colour, alpha=0.2, linewidth=0.8)
            ax.plot(curves.median(axis=1), color=colour, label=f"{method}, median and each seed")
        ax.axhline(np.log(3), color="grey", linestyle=":", label="ln 3, the maximum")
        ax.set(title=f"{maps} for each group", xlabel="step", ylabel="post-hoc NLL")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(options.out / "figure2.png", dpi=90)
    medians = results.pivot_table("value", ["domain", "method"], "step", aggfunc="median")
    yield "Figure 2, median post-hoc NLL", medians.rename(columns=int).round(3)
