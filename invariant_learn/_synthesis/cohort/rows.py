"""The model of rows, given the study's mean course, the person's random effects and their past."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from ..._data.sampling import Draws
from .inputs import Settings
from .matching import OF_ROWS
from .regression import Context, SequentialRegression
from .series import Series
from .timeline import Places, Timeline
from .variables import Scores, Variables

FEWEST_FOR_NETWORK = 1000  # rows
_N_LINEAR = 7  # the expected score, and the first six of `History.recall`
_AT_ONCE = 8192


class People(NamedTuple):
    """What is known of people before their rows."""

    encoded: np.ndarray  # a row that holds their constants
    scores: np.ndarray  # of all their variables
    effects: np.ndarray  # their random effects: levels, then trends, then log spreads
    first: np.ndarray  # the slot of their first row
    lengths: np.ndarray  # their numbers of rows

    def take(self, which: np.ndarray) -> "People":
        return People(*(each[which] for each in self))


class History:
    """Running summaries of each person's earlier rows, which predict their next one.

    People are in the order of `Series.steps`, so a call for n people is for the first n.
    """

    def __init__(self, n_people: int, n_variables: int) -> None:
        self._state = np.zeros((10, n_people, n_variables), dtype=np.float32)
        self._n_rows = 0

    def recall(self, left: np.ndarray, progress: np.ndarray) -> np.ndarray:
        """Return 11 predictors for each person and variable. ``left`` counts their later rows."""
        state = self._state[:, : len(left)]
        count, total, tilt, recent, before, latest, age, last, sums, squares = state
        to_come = 1 + left[:, None].astype(np.float32) * (count + 1) / (self._n_rows + 1)
        fresh, mean = (count > 0) / (1 + age), sums / np.maximum(count, 1)
        spread = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
        # Residuals so far may persist, or be made up for by the rows that are still to come.
        predictors = [latest, latest * fresh, recent, total / (count + 2), total / to_come]
        predictors += [tilt * progress[:, None] / to_come, last, mean, spread, fresh, before]
        return np.stack(predictors, 2).clip(-6, 6)

    def add(self, scores: np.ndarray, expected: np.ndarray, progress: np.ndarray) -> None:
        state = self._state[:, : len(scores)]
        count, total, tilt, recent, before, latest, age, last, sums, squares = state
        seen = ~np.isnan(scores)
        before[:], scores = np.where(seen, scores - expected, 0), np.where(seen, scores, 0)
        count += seen
        total += before
        tilt += before * progress[:, None]
        recent += 0.25 * seen * (before - recent)
        sums += scores
        squares += scores**2
        age[:] = (age + 1) * ~seen
        np.copyto(latest, before, where=seen)
        np.copyto(last, scores, where=seen)
        self._n_rows += 1


@dataclass(frozen=True)
class Course:
    """The fixed effects: the mean score of each variable over time."""

    timeline: Timeline | None
    weights: np.ndarray  # the coefficients of `basis`
    trending: np.ndarray  # which variables have a random trend
    spreading: np.ndarray  # which have a random spread

    @classmethod
    def learn(
        cls, timeline: Timeline | None, variables: Variables, scores: np.ndarray, places: Places
    ) -> "Course":
        graded = np.array([not variable.is_binary for variable in variables.each], dtype=bool)
        typical = np.median(places.length)
        trending = np.full(len(graded), timeline is not None and typical > 2)
        self = cls(timeline, np.zeros(0), trending, graded & (typical > 3))
        basis = self.basis(places)
        weights = np.zeros((basis.shape[1], len(graded)), dtype=np.float32)
        for j, own in enumerate(scores.T if basis.size else ()):
            X, y = basis[~np.isnan(own)], own[~np.isnan(own)]
            weights[:, j] = np.linalg.solve(X.T @ X + 2 * np.eye(X.shape[1]), X.T @ y)
        return replace(self, weights=weights)

    @property
    def kinds(self) -> np.ndarray:
        """Whether each random effect is a level, a trend or a spread."""
        return np.repeat(OF_ROWS, [len(self.trending), self.trending.sum(), self.spreading.sum()])

    def basis(self, places: Places) -> np.ndarray:
        if self.timeline is None:
            return np.zeros((len(places.slot), 0), dtype=np.float32)
        return self.timeline.basis(places)

    def expected(self, basis: np.ndarray, places: Places, effects: np.ndarray) -> np.ndarray:
        """Return the course plus each row's person's own line."""
        size = len(self.trending)
        expected = basis @ self.weights + effects[:, :size]
        trends = effects[:, size : size + self.trending.sum()]
        expected[:, self.trending] += trends * places.progress[:, None]
        return expected

    def context(
        self,
        places: Places,
        basis: np.ndarray,
        expected: np.ndarray,
        scores: np.ndarray,
        recalled: np.ndarray | None,
    ) -> Context:
        """Return the context of rows whose people have these scores. Their spreads come last."""
        scale = np.zeros((*expected.shape, 4), dtype=np.float32)
        scale[:, :, 0] = 1
        scale[:, self.spreading, 1] = scores[:, scores.shape[1] - self.spreading.sum() :]
        if recalled is None or self.timeline is None:
            return Context(expected, expected, basis, expected[:, :, None], scale, scores, 1)
        before, unseen = recalled[:, :, -1], recalled[:, :, -2] == 0
        scale[:, :, 2], scale[:, :, 3] = unseen, before[:, -1:]  # the last variable is the gap
        own = np.concatenate([expected[:, :, None], recalled[:, :, :-1]], 2)
        last = np.where(unseen, expected, recalled[:, :, 6])
        other = np.hstack([scores, basis, self.timeline.room(places)])
        return Context(expected, last, before.copy(), own, scale, other, _N_LINEAR)


@dataclass(frozen=True)
class RowModel:
    """Draws each row given its person and their earlier rows."""

    course: Course
    regressions: SequentialRegression

    _renamed: ClassVar = {"chain": "regressions"}

    @classmethod
    def learn(
        cls,
        course: Course,
        variables: Variables,
        scores: Scores,
        places: Places,
        people: People,
        real: np.ndarray,
        rng: np.random.Generator,
        settings: Settings,
    ) -> "RowModel":
        """Fit to rows of ``people``, each a ``real`` person with one draw of random effects."""
        series, copies = Series(people.lengths), len(real) // len(np.unique(real))
        basis = course.basis(places)
        expected = course.expected(basis, places, people.effects[series.people])
        recalled, usable = None, np.ones(len(expected), dtype=bool)
        if course.timeline is not None:
            history, progress = History(len(real), expected.shape[1]), places.progress
            recalled = np.empty((*expected.shape, 11), dtype=np.float32)
            left = people.lengths[series.people] - 1 - series.index
            for rows in series.steps():
                recalled[rows] = history.recall(left[rows], progress[rows])
                history.add(scores.mean[rows], expected[rows], progress[rows])
            usable = (places.cumcount == 0) | (np.diff(places.cumcount, prepend=0) == 1)
        context = course.context(places, basis, expected, people.scores[series.people], recalled)
        del recalled
        rows = rng.permutation(np.flatnonzero(usable))
        regressions = SequentialRegression.learn(variables, scores, context, rows, copies)
        if len(rows) >= FEWEST_FOR_NETWORK * copies:
            refined = regressions.refinement(
                scores, context, rows, real[series.people], rng, settings
            )
            regressions = replace(regressions, refined=refined)
        return cls(course, regressions)

    def sample(self, people: People, draws: Draws) -> tuple[np.ndarray, np.ndarray, Series]:
        """Return the scores and the slot of each row. A person's rows end when the study does."""
        series, timeline = Series(people.lengths), self.course.timeline
        places = Places.of(series, people.first[series.people], np.arange(len(series.people)))
        size = len(self.regressions.variables.each)
        scores = np.empty((len(places.slot), size), dtype=np.float32)
        history = None if timeline is None else History(len(people.first), size)
        parts = np.array_split(np.arange(len(scores)), -(-len(scores) // _AT_ONCE))
        for rows in parts if timeline is None else series.steps():
            here, who, recalled = places.take(rows), series.people[rows], None
            basis, left = self.course.basis(here), here.length - 1 - here.cumcount
            expected = self.course.expected(basis, here, people.effects[who])
            if history is not None:
                recalled = history.recall(left, here.progress)
            context = self.course.context(here, basis, expected, people.scores[who], recalled)
            scores[rows] = drawn = self.regressions.sample(context, draws)
            if history is not None and timeline is not None:
                history.add(drawn, expected, here.progress)
                gaps = self.regressions.variables.each[-1].values(drawn[left > 0, -1])
                places.slot[rows[left > 0] + 1] = timeline.after(here.slot[left > 0], gaps)
        if timeline is None:
            return scores, places.slot, series
        kept = (places.slot <= timeline.last) | (places.cumcount == 0)
        series = series.keep(kept)
        scores = scores[kept]
        scores[series.starts - 1, -1] = np.nan  # no gap follows a last row
        return scores, places.slot[kept], series
