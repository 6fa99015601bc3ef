"""The model of a cohort: people first, then their rows, and then a choice among them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from ..._data.sampling import Draws
from ..base import check_enough_people
from . import matching
from .inputs import Settings
from .layout import Layout
from .matching import Cohort, Design, Moments
from .persons import PersonModel, constant_scores, draw_random_effects
from .rows import Course, People, RowModel
from .series import Series
from .timeline import Places, put_in_order
from .variables import Scores, Variable, Variables

_LEARNED_VALUES = 2_000_000  # of a larger table, a fit reads a sample
_BATCH_VALUES = 6_000_000  # drawn at a time
_COPIES, _COPIED_PEOPLE = 8, 3000  # draws of random effects: of one person, and in all
_CANDIDATES, _FEWEST_CANDIDATES = 64, 3  # for each place in the cohort
_POOL, _CANDIDATE_ROWS = 8000, 120_000  # the candidates of a small study, and their rows
_COMPARISONS = 500_000  # of a place with a candidate, in each sweep
_DESIGN_WORTH = 50.0  # beside the worths in matching.py
_FEWEST_MATCHED = 10  # fewer people could only all be average


class Drawn(NamedTuple):
    """People and their rows."""

    people: People
    series: Series
    scores: np.ndarray
    slots: np.ndarray


@dataclass(frozen=True)
class CohortModel:
    """Everything that a fit learns. It holds no real row, but is not fit to be published."""

    layout: Layout
    persons: PersonModel
    rows: RowModel
    of_people: Moments
    of_rows: Moments | None  # if the fit read whole people
    n_people: int
    mean_length: float
    names: list[Any]
    design: Design | None = None  # with of_rows

    _added: ClassVar = {"design": None}

    @classmethod
    def learn(
        cls, table: pd.DataFrame, people: np.ndarray, groups: pd.DataFrame, settings: Settings
    ) -> "CohortModel":
        min_people, rng = settings.min_people, np.random.default_rng(settings.seed)
        check_enough_people(people, min_people)
        ordered = put_in_order(table, settings.time_column, people, min_people)
        most_rows = _LEARNED_VALUES // max(table.shape[1], 10)
        at = ordered.series.thinned(most_rows, min_people, rng)
        places = Places.of(ordered.series, ordered.slots, at)
        series = Series(np.unique(ordered.series.people[at], return_counts=True)[1])
        sample, times = table.iloc[ordered.rows[at]].reset_index(drop=True), ordered.times[at]
        participants = groups.iloc[ordered.rows[ordered.series.starts]].itertuples(index=False)
        layout, encoded = Layout.learn(sample, series, times, ordered, participants, settings)
        known = np.column_stack(
            [series.firsts(encoded), places.first[series.starts], places.length[series.starts]]
        )
        if (timeline := ordered.timeline) is not None:
            gaps = timeline.gaps(places, ordered.slots.take(at + 1, mode="clip"))
            encoded = np.column_stack([encoded, timeline.split(times)[1], gaps])
        variables = _row_variables(layout, encoded, series, min_people)
        scores = variables.scores(variables.split(encoded))
        course = Course.learn(timeline, variables, scores.mean, places)

        n_people, constants = len(known), constant_scores(layout, known, min_people)
        copies = int(np.clip(min(_COPIED_PEOPLE // n_people, most_rows // len(at)), 1, _COPIES))
        effects = draw_random_effects(course, scores.mean, places, series, constants, copies, rng)
        persons, real = PersonModel.learn(layout, known, effects, rng, settings)
        again = np.tile(np.arange(len(at)), copies)
        rows = RowModel.learn(
            course,
            variables,
            Scores(*(each[again] for each in scores)),
            places.take(again),
            real._replace(lengths=np.tile(series.lengths, copies)),
            np.tile(np.arange(n_people), copies),
            rng,
            settings,
        )
        kinds = np.full(real.scores.shape[1] - effects.shape[1], matching.CONSTANT)
        of_people = Moments.learn(real.scores, np.append(kinds, course.kinds), real.scores[:, :0])
        lengths, names = ordered.series.lengths, table.columns.tolist()
        self = cls(layout, persons, rows, of_people, None, len(lengths), lengths.mean(), names)
        if not np.array_equal(series.lengths, real.lengths[:n_people]):
            return self
        seen = Drawn(real.take(np.arange(n_people)), series, scores.mean, places.slot)
        summaries, sums = self._summarise(seen)
        kinds = np.append(kinds, np.repeat(matching.OF_ROWS, len(variables.each)))
        clipped = encoded[:, : layout.width].clip(*layout.schema.limits)
        cohort = Cohort(clipped, self._times(places.slot), series)
        of_constants = layout.variables(known, np.arange(n_people), min_people, layout.constants)
        design = Design.learn(cohort, of_constants, variables)
        return replace(self, of_rows=Moments.learn(summaries, kinds, sums), design=design)

    def sample(self, n_people: int, draws: Draws, verbose: bool) -> tuple[pd.DataFrame, np.ndarray]:
        """Return rows, and the person of each."""
        tables, lengths = [], []
        with tqdm(desc="Inventing", total=n_people, unit="person", disable=not verbose) as bar:
            for drawn in self._batches(n_people, draws):
                table, series = self.layout.release(self._encoded(drawn), drawn.series)
                tables.append(table)
                lengths.append(series.lengths)
                bar.update(len(series.lengths))
        return pd.concat(tables, ignore_index=True), Series(np.concatenate(lengths)).people

    def attributes(self) -> dict[str, Any]:
        """Return the estimator's public results."""
        constants = [self.names[i] for i in self.layout.constants if i < len(self.names)]
        rules = self.layout.schema.rule_texts(self.names)
        rules += [rule.text(self.names) for rule in self.layout.series_rules]
        return {"n_people_": self.n_people, "person_columns_": constants, "rules_": rules}

    def _batches(self, n_people: int, draws: Draws) -> Iterator[Drawn]:
        """Choose among whole people if there is room to draw several for each place."""
        width = len(self.rows.regressions.variables.each) + self.layout.width // 4 + 1
        room = int(_BATCH_VALUES / width / (self.mean_length + 4))  # for so many people
        most = _CANDIDATES if n_people >= _FEWEST_MATCHED else 1
        each = min(room // n_people, most)
        if self.of_rows is not None and each >= _FEWEST_CANDIDATES:
            if self.design is not None and most > 1:  # a small study can afford many more
                each = max(
                    each, min(room, _CANDIDATE_ROWS // ceil(self.mean_length), _POOL) // n_people
                )
            candidates = self.persons.sample(n_people * each, draws)
            people, series, scores, slots = drawn = self._with_rows(candidates, draws)
            errors, shared_by = self.of_rows.errors(*self._summarise(drawn)), 1
            if self.design is not None:
                encoded, kept = self.layout.as_released(self._encoded(drawn), series)
                cohort = Cohort(encoded[kept], self._times(slots[kept]), series.keep(kept))
                errors = np.hstack([errors, _DESIGN_WORTH**0.5 * self.design.errors(cohort)])
                shared_by = int(np.clip(_COMPARISONS // (n_people * each), 1, n_people))
            chosen = matching.choose(errors, n_people, shared_by)
            kept = np.isin(series.people, chosen)
            yield Drawn(
                people.take(chosen), Series(series.lengths[chosen]), scores[kept], slots[kept]
            )
            return
        each = int(np.clip(_BATCH_VALUES / len(self.of_people.target) / n_people, 1, most))
        people = self.persons.sample(n_people * each, draws)
        if each > 1:
            errors = self.of_people.errors(people.scores, people.scores[:, :0])
            people = people.take(matching.choose(errors, n_people))
        for part in np.array_split(np.arange(n_people), -(-n_people // max(room, 1))):
            yield self._with_rows(people.take(part), draws)

    def _times(self, slots: np.ndarray) -> np.ndarray:
        timeline = self.rows.course.timeline
        return slots if timeline is None else timeline.join(slots, 0 * slots)

    def _with_rows(self, people: People, draws: Draws) -> Drawn:
        scores, slots, series = self.rows.sample(people, draws)
        return Drawn(people, series, scores, slots)

    def _summarise(self, drawn: Drawn) -> tuple[np.ndarray, np.ndarray]:
        people, series, scores, slots = drawn
        values = self.rows.regressions.variables.values(scores)
        summaries, sums = matching.summarise(values, scores, slots, series)
        constants = people.scores[:, : people.scores.shape[1] - people.effects.shape[1]]
        return np.hstack([constants, summaries]), sums

    def _encoded(self, drawn: Drawn) -> np.ndarray:
        """Return drawn rows as the schema encodes them."""
        variables, width = self.rows.regressions.variables, self.layout.width
        matrix = np.full((len(drawn.slots), width + 2), np.nan, order="F")
        for i in self.layout.constants:
            matrix[:, i] = drawn.people.encoded[drawn.series.people, i]
        variables.join(variables.values(drawn.scores), matrix)
        if (timeline := self.rows.course.timeline) is not None:
            matrix[:, self.layout.time] = timeline.join(drawn.slots, matrix[:, width])
            if (
                timeline.repeats
            ):  # the rows of one slot may have drawn their remainders in any order
                times = matrix[:, self.layout.time]
                times[:] = times[np.lexsort((times, drawn.series.people))]
        return matrix[:, :width]


def _row_variables(
    layout: Layout, encoded: np.ndarray, series: Series, min_people: int
) -> Variables:
    """With a time, the last variable is the gap to the next row, even if too few have one."""
    each = layout.variables(encoded, series.people, min_people, layout.varying).each
    if layout.time is None:
        return Variables(each)
    gap = encoded.shape[1] - 1
    each = [one for one in each if one.column != gap - 1 or np.any(one.curve[1])]
    if not each or each[-1].column != gap:
        each.append(Variable(gap, None, None, np.array([[-5.0, 5.0], [1.0, 1.0]])))
    return Variables(each)
