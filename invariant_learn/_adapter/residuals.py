"""Learn on held-out people how to correct a regressor for a new one, and its intervals' widths."""

from dataclasses import dataclass, replace
from math import ceil
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .._base.sklearn_api import take_rows
from .._base.wrapper import FitSpec, FittedEstimator
from .._data.people import even_sample, group_indices
from .._warnings import quiet
from .episodes import MAX_GROUPS, Fold
from .population import sample_size
from .process import Episodes, GaussianProcess, ProcessPosterior, RankSpace

# Which of a person's rows get labels: random ones, the first ones, or ones close to each other.
KINDS = ("spread", "first", "alike")
_KIND_CYCLE = (0, 1, 0, 2)  # half of the episodes are of the first kind
_N_SCORED = 24

_LEVELS = np.sin(np.linspace(0, np.pi / 2, 201))  # closest together near 1
_N_BINS = 8

# The number of episodes and the most labels in one, to fit a process and to validate it.
LEARNING, JUDGING = (240, 16), (800, 64)
SIZES = (1, 4, 16)  # the fewest labels of each line of the table
_ROWS, _ROWS_EACH = 5000, 500  # enough to learn a space from, and for one person's episodes


@dataclass(frozen=True)
class HeldOutPerson:
    """A held-out person's rows in their order, as ranks, and the fold's residuals on them."""

    ranks: np.ndarray
    residuals: np.ndarray
    fold: int


@dataclass(frozen=True)
class ErrorQuantiles:
    """The quantiles of some absolute errors, and their effective sample size."""

    quantiles: np.ndarray
    n_effective: float

    @classmethod
    def of(cls, errors: np.ndarray, people: np.ndarray, weights: np.ndarray) -> "ErrorQuantiles":
        """Summarise errors that are correlated within each of the ``people``."""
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
    def max_confidence(self) -> float:
        """The probability that a new error is no larger than the largest of these."""
        return self.n_effective / (self.n_effective + 1)

    def bound(self, confidence: float) -> float:
        """Return the conformal quantile, which leaves room for one more error: the new one."""
        return float(np.interp(confidence / self.max_confidence, _LEVELS, self.quantiles))


def _tied(errors: np.ndarray, ranks: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the distinct errors, and the mean rank of each."""
    values, codes = np.unique(errors, return_inverse=True)
    return values, np.bincount(codes, weights * ranks) / np.bincount(codes, weights)


@dataclass(frozen=True)
class IntervalWidths:
    """Held-out errors without labels, and with labels in bins of the process's ``deviations``.

    The process only ranks the rows by their uncertainty, so the intervals hold even if it is wrong.
    """

    unadapted: ErrorQuantiles
    deviations: np.ndarray
    adapted: list[ErrorQuantiles]

    @classmethod
    def of(
        cls,
        unadapted: ErrorQuantiles,
        errors: np.ndarray,
        deviations: np.ndarray,
        people: np.ndarray,
    ) -> "IntervalWidths":
        """Bin the episodes' errors by deviation. Each person must have equally many."""
        edges = np.quantile(deviations, np.arange(1, _N_BINS) / _N_BINS)
        which = np.searchsorted(edges, deviations)
        bins = [np.flatnonzero(which == one) for one in np.unique(which)]
        adapted = [ErrorQuantiles.of(errors[b], people[b], np.ones(len(b))) for b in bins]
        return cls(unadapted, np.array([np.median(deviations[b]) for b in bins]), adapted)

    def half_width(self, confidence: float, deviations: np.ndarray) -> np.ndarray:
        """Return the half-width. It grows with the deviation, up to the unadapted one."""
        bounds = np.maximum.accumulate([errors.bound(confidence) for errors in self.adapted])
        return np.interp(
            deviations, self.deviations, bounds.clip(0, self.unadapted.bound(confidence))
        )


@dataclass(frozen=True)
class ResidualModel:
    """All that an adapter learns about a regressor. The process works in units of ``scale``.

    Without a ``process``, labels did not help and only ``widths.unadapted`` is of use.
    """

    space: RankSpace
    scale: float
    process: GaussianProcess | None
    widths: IntervalWidths
    sums: np.ndarray  # by kind and size: the rows scored, and their errors before and after

    @classmethod
    def learn(
        cls, inner: FittedEstimator, spec: FitSpec, folds: list[Fold], rng: np.random.Generator
    ) -> "ResidualModel":
        """Learn from the folds' models. ``inner`` was fitted on all rows."""
        space = RankSpace.learn(inner, take_rows(spec.X, _space_sample(inner, spec, None, rng)))
        with quiet():  # that has given the warnings that concern the user's data
            people = [
                person
                for number, fold in enumerate(folds)
                for person in _held_out_people(fold, number, inner, space, spec, rng)
            ]
        sizes = np.array([len(person.residuals) for person in people])
        errors = np.abs(np.concatenate([person.residuals for person in people]))
        who = np.arange(len(people)).repeat(sizes)
        unadapted = ErrorQuantiles.of(errors, who, 1 / sizes[who])
        scale = float(np.average(errors, weights=1 / sizes[who])) or 1.0
        people = [replace(p, residuals=p.residuals / scale) for p in people if len(p.ranks) > 1]
        nothing = IntervalWidths(unadapted, np.empty(0), [])
        self = cls(space, scale, None, nothing, np.zeros((len(KINDS), len(SIZES), 3)))
        return self._cross_validated(people, rng) if len({p.fold for p in people}) > 1 else self

    def _cross_validated(
        self, people: list[HeldOutPerson], rng: np.random.Generator
    ) -> "ResidualModel":
        """Cross-validate the process over the folds, and keep one only if it lowers the error."""
        episodes, who, kinds = draw(people, *JUDGING, rng)
        folds = np.array([person.fold for person in people])[who]
        corrections, deviations = np.zeros((2, *episodes.truth.shape))
        for fold in np.unique(folds):
            process = GaussianProcess.learn(
                draw([p for p in people if p.fold != fold], *LEARNING, rng)[0]
            )
            own = Episodes(*(part[folds == fold] for part in episodes))
            corrections[folds == fold], deviations[folds == fold] = process.predict_episodes(own)
        before, after = (self.scale * np.abs(episodes.truth - c) for c in (0, corrections))
        sums, size = self.sums.copy(), np.searchsorted(SIZES[1:], episodes.present.sum(1), "right")
        np.add.at(sums, (kinds, size), np.stack([np.ones_like(after), before, after], 2).sum(1))
        gains = np.bincount(who, (before - after).mean(1))
        if gains.mean() <= gains.std(ddof=1) / np.sqrt(len(gains)):
            return replace(self, sums=sums)
        rows = after.ravel(), deviations.ravel(), who.repeat(after.shape[1])
        process = GaussianProcess.learn(draw(people, *LEARNING, rng)[0])
        widths = IntervalWidths.of(self.widths.unadapted, *rows)
        return replace(self, process=process, widths=widths, sums=sums)

    def given(self, points: np.ndarray, residuals: np.ndarray) -> ProcessPosterior | None:
        """Return the posterior given a person's labelled rows, or None to leave it unadapted."""
        if self.process is None or not len(points):
            return None
        return self.process.given(self.space.ranked(points), residuals / self.scale)

    def predict(
        self, inner: FittedEstimator, X: Any, posterior: ProcessPosterior | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the predictions and, if they are adapted, the process's standard deviations."""
        points, predicted = self.space.read(inner, X)  # which also checks the columns' units
        if posterior is None:
            return predicted, None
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
        if confidence > unadapted.max_confidence:
            raise ValueError(
                f"The people in fit support a confidence of {unadapted.max_confidence:.4g}, not "
                f"{confidence:g}, so the interval would be too narrow. Ask for less, or fit on "
                f"{confidence / (1 - confidence) / unadapted.n_effective:.1f} times as many people."
            )
        predicted, deviations = self.predict(inner, X, posterior)
        half_width: Any = unadapted.bound(confidence)
        half_width = (
            half_width if deviations is None else self.widths.half_width(confidence, deviations)
        )
        return np.column_stack([predicted - half_width, predicted + half_width])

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


def _held_out_people(
    fold: Fold,
    number: int,
    inner: FittedEstimator,
    space: RankSpace,
    spec: FitSpec,
    rng: np.random.Generator,
) -> list[HeldOutPerson]:
    """Return a fold's held-out people, with out-of-fold residuals, in the final model's space.

    A pipeline or a network makes different features in each fold, and the final features were
    fitted to these people's targets. So the fold's features are mapped onto the final ones by least
    squares.
    """
    X = take_rows(spec.X, _space_sample(fold.model, spec, fold.train, rng))
    own_space = RankSpace.learn(fold.model, X)
    own, final = (s.read(m, X)[0][:, :-1] for s, m in ((own_space, fold.model), (space, inner)))
    own, final = own.astype(float), final.astype(float)
    mapping = np.linalg.lstsq(own - own.mean(0), final - final.mean(0), rcond=1e-4)[0]

    everyone = [fold.test[rows] for rows in group_indices(spec.groups.codes[fold.test])]
    chosen = [everyone[i] for i in rng.permutation(len(everyone))[:MAX_GROUPS]]
    chosen = [np.sort(rng.permutation(rows)[:_ROWS_EACH]) for rows in chosen]
    rows = np.concatenate(chosen)
    points, predicted = own_space.read(fold.model, take_rows(spec.X, rows))
    columns = (points[:, :-1] - own.mean(0)) @ mapping + final.mean(0)
    ranks = space.ranked(np.column_stack([columns, (predicted - space.centre) / space.spread]))
    residuals = spec.labels.values[spec.labels.codes[rows]] - predicted
    ends = np.cumsum([len(rows) for rows in chosen])[:-1]
    parts = zip(np.split(ranks, ends), np.split(residuals, ends), strict=True)
    return [HeldOutPerson(*part, number) for part in parts]


def _space_sample(
    inner: FittedEstimator, spec: FitSpec, rows: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Return enough of these rows, or of all with a group, to learn a space from."""
    rows = np.flatnonzero(spec.groups.codes >= 0) if rows is None else rows
    size = min(sample_size(inner, take_rows(spec.X, rows[:1])), _ROWS)
    return rows[even_sample(spec.groups.codes[rows], size, rng)]


def draw(
    people: list[HeldOutPerson], n_episodes: int, max_labels: int, rng: np.random.Generator
) -> tuple[Episodes, np.ndarray, np.ndarray]:
    """Draw equally many episodes for each person. Return them, each one's person, and its kind."""
    each = ceil(n_episodes / len(people))
    who = np.arange(len(people)).repeat(each)
    kinds = np.resize(_KIND_CYCLE, len(who))
    max_labels = min(max_labels, max(len(person.residuals) for person in people) - 1)
    ranks = np.zeros((len(who), max_labels + _N_SCORED, people[0].ranks.shape[1]))
    residuals, present = np.zeros(ranks.shape[:2]), np.zeros((len(who), max_labels), dtype=bool)
    for episode, (person, kind) in enumerate(zip((people[i] for i in who), kinds, strict=True)):
        order = _labelling_order(person.ranks, KINDS[kind], rng)
        n_labels = int((min(max_labels, len(order) * 2 // 3) + 1) ** rng.random())
        scored = np.resize(rng.permutation(order[n_labels:]), _N_SCORED)
        rows = np.append(np.resize(order[:n_labels], max_labels), scored)
        ranks[episode], residuals[episode] = person.ranks[rows], person.residuals[rows]
        present[episode, :n_labels] = True
    labelled = ranks[:, :max_labels], residuals[:, :max_labels], present
    return Episodes(*labelled, ranks[:, max_labels:], residuals[:, max_labels:]), who, kinds


def _labelling_order(ranks: np.ndarray, kind: str, rng: np.random.Generator) -> np.ndarray:
    """Return the order in which a person's rows get labels."""
    if kind == "spread":
        return rng.permutation(len(ranks))
    if kind == "first":
        return np.arange(len(ranks))
    return np.argsort(np.square(ranks - ranks[rng.integers(len(ranks))]).sum(1), kind="stable")
