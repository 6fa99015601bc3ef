"""What held-out people's residuals say: how to correct a new person's, and how wrong that is."""

from dataclasses import dataclass, replace
from math import ceil
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .._base.sklearn_api import take_rows
from .._base.wrapper import FitSpec, FittedEstimator
from .._data.people import even_sample, group_indices
from .._warnings import quiet, warn_result
from .episodes import MOST_GROUPS, Fold
from .population import sample_size
from .process import Episodes, Process, ProcessPosterior, Space

# --- Rehearse a calibration on training people whom a model has not seen.

# Labels are spread over a person's rows, or are the first of them, or are all alike.
KINDS = ("spread", "first", "alike")
_TURNS = (0, 1, 0, 2)  # half of the episodes are of the first kind
_N_SCORED = 24


@dataclass(frozen=True)
class Person:
    """A held-out person's rows in their order, as ranks, and the fold's residuals on them."""

    ranks: np.ndarray
    residuals: np.ndarray
    fold: int


def draw(
    people: list[Person], n_episodes: int, most: int, rng: np.random.Generator
) -> tuple[Episodes, np.ndarray, np.ndarray]:
    """Return as many episodes for each person, of up to ``most`` labels, whose, and their kinds."""
    each = ceil(n_episodes / len(people))
    who = np.arange(len(people)).repeat(each)
    kinds = np.resize(_TURNS, len(who))
    most = min(most, max(len(person.residuals) for person in people) - 1)
    ranks = np.zeros((len(who), most + _N_SCORED, people[0].ranks.shape[1]))
    residuals, present = np.zeros(ranks.shape[:2]), np.zeros((len(who), most), dtype=bool)
    for episode, (person, kind) in enumerate(zip((people[i] for i in who), kinds, strict=True)):
        order = _order(person.ranks, KINDS[kind], rng)
        n_labels = int((min(most, len(order) * 2 // 3) + 1) ** rng.random())
        scored = np.resize(rng.permutation(order[n_labels:]), _N_SCORED)
        rows = np.append(np.resize(order[:n_labels], most), scored)
        ranks[episode], residuals[episode] = person.ranks[rows], person.residuals[rows]
        present[episode, :n_labels] = True
    labelled = ranks[:, :most], residuals[:, :most], present
    return Episodes(*labelled, ranks[:, most:], residuals[:, most:]), who, kinds


def _order(ranks: np.ndarray, kind: str, rng: np.random.Generator) -> np.ndarray:
    """Return the order in which a person's rows get labels."""
    if kind == "spread":
        return rng.permutation(len(ranks))
    if kind == "first":
        return np.arange(len(ranks))
    return np.argsort(np.square(ranks - ranks[rng.integers(len(ranks))]).sum(1), kind="stable")


# --- How wide an interval must be, by the errors on held-out people.

_LEVELS = np.sin(np.linspace(0, np.pi / 2, 201))  # closest together near 1
_N_BINS = 8


@dataclass(frozen=True)
class Errors:
    """The quantiles of some absolute errors, and how many independent ones they are worth."""

    quantiles: np.ndarray
    n_effective: float

    @classmethod
    def of(cls, errors: np.ndarray, people: np.ndarray, weights: np.ndarray) -> "Errors":
        """Describe errors that are alike within each of the ``people``."""
        order = np.argsort(errors, kind="stable")
        errors, people, weights = errors[order], people[order], weights[order] / weights.sum()
        shares = np.cumsum(weights)
        quantiles = errors[np.searchsorted(shares, _LEVELS).clip(max=len(errors) - 1)]
        # The mean of n independent ranks has the variance 1 / 12n. Here people are independent.
        centred = shares - weights / 2 - 0.5
        values, means = _tied(errors, centred, weights)
        centred = np.interp(errors, values, means)
        n_people = len(np.unique(people))
        variance = np.square(np.bincount(people, weights * centred)).sum()
        n_effective = (1 - 1 / n_people) / max(12 * variance, 1e-12)
        return cls(quantiles, float(np.clip(n_effective, n_people, len(errors))))

    @property
    def most_confidence(self) -> float:
        """How often a new error is within the largest of these."""
        return self.n_effective / (self.n_effective + 1)

    def bound(self, confidence: float) -> float:
        """Return the conformal quantile, which leaves room for one more error: the new one."""
        return float(np.interp(confidence / self.most_confidence, _LEVELS, self.quantiles))


def _tied(errors: np.ndarray, ranks: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the distinct errors, and the mean rank of each."""
    values, codes = np.unique(errors, return_inverse=True)
    return values, np.bincount(codes, weights * ranks) / np.bincount(codes, weights)


@dataclass(frozen=True)
class Widths:
    """The errors with no label, and with labels at each of some ``deviations`` of the process.

    The process only ranks the rows by how much is known of them. It need not be true.
    """

    unadapted: Errors
    deviations: np.ndarray
    adapted: list[Errors]

    @classmethod
    def of(
        cls, unadapted: Errors, errors: np.ndarray, deviations: np.ndarray, people: np.ndarray
    ) -> "Widths":
        """Sort rehearsed errors into bins. Each person must have brought as many as the others."""
        edges = np.quantile(deviations, np.arange(1, _N_BINS) / _N_BINS)
        which = np.searchsorted(edges, deviations)
        bins = [np.flatnonzero(which == one) for one in np.unique(which)]
        adapted = [Errors.of(errors[b], people[b], np.ones(len(b))) for b in bins]
        return cls(unadapted, np.array([np.median(deviations[b]) for b in bins]), adapted)

    def half(self, confidence: float, deviations: np.ndarray) -> np.ndarray:
        """Return half the interval. It grows with the deviation, up to that with no label."""
        bounds = np.maximum.accumulate([errors.bound(confidence) for errors in self.adapted])
        return np.interp(
            deviations, self.deviations, bounds.clip(0, self.unadapted.bound(confidence))
        )


# Episodes and the most labels in one, to learn a process and to judge it.
LEARNING, JUDGING = (240, 16), (800, 64)
SIZES = (1, 4, 16)  # the fewest labels of each line of the table
_ROWS, _ROWS_EACH = 5000, 500  # enough to learn a space from, and to rehearse on a person


@dataclass(frozen=True)
class Residuals:
    """All that an adapter learns about a regressor. The process works in units of ``scale``.

    Without a ``process``, labels did not help and only ``widths.unadapted`` is of use.
    """

    space: Space
    scale: float
    process: Process | None
    widths: Widths
    sums: np.ndarray  # by kind and size: the rows scored, and their errors before and after

    @classmethod
    def learn(
        cls, inner: FittedEstimator, recipe: FitSpec, folds: list[Fold], rng: np.random.Generator
    ) -> "Residuals":
        """Learn from the folds' models. ``inner`` was fitted on all rows."""
        space = Space.learn(inner, take_rows(recipe.X, _sample(inner, recipe, None, rng)))
        with quiet():  # that has given the warnings that concern the user's data
            people = [
                person
                for number, fold in enumerate(folds)
                for person in _held_out(fold, number, inner, space, recipe, rng)
            ]
        sizes = np.array([len(person.residuals) for person in people])
        errors = np.abs(np.concatenate([person.residuals for person in people]))
        who = np.arange(len(people)).repeat(sizes)
        unadapted = Errors.of(errors, who, 1 / sizes[who])
        scale = float(np.average(errors, weights=1 / sizes[who])) or 1.0
        people = [replace(p, residuals=p.residuals / scale) for p in people if len(p.ranks) > 1]
        nothing = Widths(unadapted, np.empty(0), [])
        self = cls(space, scale, None, nothing, np.zeros((len(KINDS), len(SIZES), 3)))
        return self._rehearsed(people, rng) if len({p.fold for p in people}) > 1 else self

    def _rehearsed(self, people: list[Person], rng: np.random.Generator) -> "Residuals":
        """Judge each fold's people by a process that was learned from the others."""
        episodes, who, kinds = draw(people, *JUDGING, rng)
        folds = np.array([person.fold for person in people])[who]
        corrections, deviations = np.zeros((2, *episodes.truth.shape))
        for fold in np.unique(folds):
            process = Process.learn(draw([p for p in people if p.fold != fold], *LEARNING, rng)[0])
            own = Episodes(*(part[folds == fold] for part in episodes))
            corrections[folds == fold], deviations[folds == fold] = process.rehearse(own)
        before, after = (self.scale * np.abs(episodes.truth - c) for c in (0, corrections))
        sums, size = self.sums.copy(), np.searchsorted(SIZES[1:], episodes.present.sum(1), "right")
        np.add.at(sums, (kinds, size), np.stack([np.ones_like(after), before, after], 2).sum(1))
        gains = np.bincount(who, (before - after).mean(1))
        if gains.mean() <= gains.std(ddof=1) / np.sqrt(len(gains)):
            return replace(self, sums=sums)
        rows = after.ravel(), deviations.ravel(), who.repeat(after.shape[1])
        process = Process.learn(draw(people, *LEARNING, rng)[0])
        widths = Widths.of(self.widths.unadapted, *rows)
        return replace(self, process=process, widths=widths, sums=sums)

    def given(self, points: np.ndarray, residuals: np.ndarray) -> ProcessPosterior | None:
        """Return what a person's labelled rows say, or None if they are to change nothing."""
        if self.process is None or not len(points):
            return None
        return self.process.given(self.space.ranked(points), residuals / self.scale)

    def predict(
        self, inner: FittedEstimator, X: Any, posterior: ProcessPosterior | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the predictions, and the process's deviations if labels have a say."""
        if posterior is None:
            return inner.predictions(X), None
        points, predicted = self.space.read(inner, X)
        correction, deviations = posterior.predict(self.space.ranked(points))
        return predicted + self.scale * correction, deviations

    def interval(
        self, inner: FittedEstimator, X: Any, posterior: ProcessPosterior | None, confidence: float
    ) -> np.ndarray:
        """Return each row's lower and upper limit."""
        if not isinstance(confidence, Real) or not 0 < confidence < 1:
            raise ValueError(
                f"confidence must be a number between 0 and 1, such as 0.9, not {confidence!r}."
            )
        unadapted = self.widths.unadapted
        if confidence > unadapted.most_confidence:
            warn_result(
                f"The people in fit support a confidence of {unadapted.most_confidence:.4g}, not "
                f"{confidence:g}, so this interval may be too narrow. Ask for less, or fit on "
                f"{confidence / (1 - confidence) / unadapted.n_effective:.1f} times as many people."
            )
        predicted, deviations = self.predict(inner, X, posterior)
        half: Any = unadapted.bound(confidence)
        half = half if deviations is None else self.widths.half(confidence, deviations)
        return np.column_stack([predicted - half, predicted + half])

    def table(self) -> pd.DataFrame:
        """Return the held-out people's mean absolute error, without and with their labels."""
        index = pd.MultiIndex.from_product([KINDS, SIZES], names=["labels", "min_labels"])
        scored, inner, adapted = (pd.Series(column, index) for column in self.sums.reshape(-1, 3).T)
        figures = {
            "n_scored": scored.astype(int),
            "inner": inner / scored,
            "adapted": adapted / scored,
        }
        return pd.DataFrame(figures).assign(adapts=self.process is not None)


def _sample(
    inner: FittedEstimator, recipe: FitSpec, rows: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Return enough of these rows, or of all with a group, to learn a space from."""
    rows = np.flatnonzero(recipe.groups.codes >= 0) if rows is None else rows
    size = min(sample_size(inner, take_rows(recipe.X, rows[:1])), _ROWS)
    return rows[even_sample(recipe.groups.codes[rows], size, rng)]


def _held_out(
    fold: Fold,
    number: int,
    inner: FittedEstimator,
    space: Space,
    recipe: FitSpec,
    rng: np.random.Generator,
) -> list[Person]:
    """Return a fold's people as its model sees them, placed in the final model's space.

    A pipeline or a network makes other features in each fold, and the final ones have learned
    these people's targets. So the fold's are mapped onto the final ones, by least squares.
    """
    X = take_rows(recipe.X, _sample(fold.model, recipe, fold.others, rng))
    own_space = Space.learn(fold.model, X)
    own, final = (s.read(m, X)[0][:, :-1] for s, m in ((own_space, fold.model), (space, inner)))
    own, final = own.astype(float), final.astype(float)
    mapping = np.linalg.lstsq(own - own.mean(0), final - final.mean(0), rcond=1e-4)[0]

    everyone = [fold.held[rows] for rows in group_indices(recipe.groups.codes[fold.held])]
    chosen = [everyone[i] for i in rng.permutation(len(everyone))[:MOST_GROUPS]]
    chosen = [np.sort(rng.permutation(rows)[:_ROWS_EACH]) for rows in chosen]
    rows = np.concatenate(chosen)
    points, predicted = own_space.read(fold.model, take_rows(recipe.X, rows))
    columns = (points[:, :-1] - own.mean(0)) @ mapping + final.mean(0)
    ranks = space.ranked(np.column_stack([columns, (predicted - space.centre) / space.spread]))
    residuals = recipe.labels.values[recipe.labels.codes[rows]] - predicted
    ends = np.cumsum([len(rows) for rows in chosen])[:-1]
    parts = zip(np.split(ranks, ends), np.split(residuals, ends), strict=True)
    return [Person(*part, number) for part in parts]
