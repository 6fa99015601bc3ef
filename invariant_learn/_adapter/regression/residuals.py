"""What held-out people's residuals say: how to correct a new person's, and how wrong that is."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..._base.sklearn_api import take_rows
from ..._base.warnings import quiet, warn_result
from ..._base.wrapper import Inner, Recipe
from ..._data.people import cells, even_sample
from ..training import MOST_GROUPS, Fold
from ..view import sample_size
from .process import Episodes, Posterior, Process
from .rehearsal import KINDS, Person, draw
from .space import Space
from .widths import Errors, Widths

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
        cls, inner: Inner, recipe: Recipe, folds: list[Fold], rng: np.random.Generator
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

    def given(self, points: np.ndarray, residuals: np.ndarray) -> Posterior | None:
        """Return what a person's labelled rows say, or None if they are to change nothing."""
        if self.process is None or not len(points):
            return None
        return self.process.given(self.space.ranked(points), residuals / self.scale)

    def predict(
        self, inner: Inner, X: Any, posterior: Posterior | None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the predictions, and the process's deviations if labels have a say."""
        if posterior is None:
            return inner.predictions(X), None
        points, predicted = self.space.read(inner, X)
        correction, deviations = posterior.predict(self.space.ranked(points))
        return predicted + self.scale * correction, deviations

    def interval(
        self, inner: Inner, X: Any, posterior: Posterior | None, confidence: float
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
    inner: Inner, recipe: Recipe, rows: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Return enough of these rows, or of all with a group, to learn a space from."""
    rows = np.flatnonzero(recipe.groups.codes >= 0) if rows is None else rows
    size = min(sample_size(inner, take_rows(recipe.X, rows[:1])), _ROWS)
    return rows[even_sample(recipe.groups.codes[rows], size, rng)]


def _held_out(
    fold: Fold, number: int, inner: Inner, space: Space, recipe: Recipe, rng: np.random.Generator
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

    everyone = [fold.held[rows] for rows in cells(recipe.groups.codes[fold.held])]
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
