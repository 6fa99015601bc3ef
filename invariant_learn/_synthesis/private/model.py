"""The private model of a cohort: the order of its fit, and how it draws people.

All that it holds comes from what the user declared, and from noisy sums.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from ..._data.sampling import Draws
from ..._table.enforcing import check_feasible
from ..._table.find_rules import can_hold, check_kinds, split_auto
from ..._table.rules import Lookup, Rule, parse_rules
from ..._table.schema import ReleaseSchema
from ..._warnings import warn_result
from ..cohort.inputs import Settings
from ..cohort.layout import Layout
from ..cohort.series import Series
from ..cohort.series_rules import SeriesRule, declarable_rules, is_series_rule
from . import vectors
from .budget import MOSTLY_NOISE, SHARES, Budget, distribution_error, people_needed
from .copula import Copula
from .domain import Declared
from .fitting import fit_copula, fit_histograms, fit_shape
from .measurements import Measurements
from .vectors import Shape, Statistic

_BATCH_VALUES = 2**22


@dataclass(frozen=True)
class PrivateModel:
    """A copula over the declared domain, and the budget that it was measured with."""

    budget: Budget
    shape: Shape
    copula: Copula
    rules: list[Rule]
    n_people: int  # with noise
    names: list[Any]
    series_rules: list[SeriesRule] = field(default_factory=list)

    _added: ClassVar[dict[str, Any]] = {"series_rules": []}

    @classmethod
    def learn(
        cls,
        table: pd.DataFrame,
        people: np.ndarray,
        domain: list[Declared],
        budget: Budget,
        settings: Settings,
    ) -> "PrivateModel":
        """Make every measurement once, and fit the model to the noisy results."""
        names = table.columns.tolist()
        time = None if settings.time_column is None else names.index(settings.time_column)
        domain = [own.as_time() if i == time else own for i, own in enumerate(domain)]
        stated = settings.person_columns
        constants = None if stated is None else sorted({names.index(name) for name in stated})
        rules = _declared_rules(settings, domain, names)  # any refusal comes before any spending
        series_rules = _declared_series_rules(settings, domain, names, time)
        real = Measurements(table, people, domain, time, budget)
        (count,), count_noise = real.measure("people", vectors.COUNT)
        n_people = max(count, count_noise, 1)

        def measure(name: str, statistic: Statistic) -> tuple[np.ndarray, float]:
            noisy, noise = real.measure(name, statistic)
            bar.update()
            return noisy / n_people, noise / n_people

        with tqdm(desc="Measuring", total=len(SHARES) - 1, disable=not settings.verbose) as bar:
            shape = fit_shape(measure, domain, constants, time)
            if not can_hold([own.column for own in shape.domain], rules):
                shape = Shape(domain, shape.constants, time)  # without the coarser steps
            histograms = fit_histograms(measure, shape)
            copula = fit_copula(measure, shape, histograms, settings.seed)
        gapped = [i for i, own in histograms.items() if own.gaps]
        final = [own.with_gaps() if i in gapped else own for i, own in enumerate(shape.domain)]
        _warn_if_noise(budget, n_people, len(names))
        shape = Shape(final, shape.constants, time)
        return cls(budget, shape, copula, rules, max(round(count), 1), names, series_rules)

    def sample(self, n_people: int, draws: Draws, verbose: bool) -> tuple[pd.DataFrame, np.ndarray]:
        """Return rows, and the person of each."""
        shape, people = self.shape, self.copula.people(n_people, draws)
        schema = ReleaseSchema([own.column for own in shape.domain], self.rules)
        layout = Layout(schema, shape.constants, shape.time, None, self.series_rules)
        batch = self.copula.lengths(shape, people).cumsum() * len(shape.sizes) // _BATCH_VALUES
        tables, lengths = [], []
        for part in tqdm(np.unique(batch), desc="Inventing", disable=not verbose):
            ticks, series = self.copula.rows(shape, people[batch == part], draws)
            floats = [own.floats(t) for own, t in zip(shape.domain, ticks.T, strict=True)]
            drawn = np.column_stack([*floats, np.isnan(ticks[:, schema.gapped])])
            table, series = layout.release(drawn, series)
            tables.append(table)
            lengths.append(series.lengths)
        return pd.concat(tables, ignore_index=True), Series(np.concatenate(lengths)).people

    @property
    def is_noise(self) -> bool:
        return distribution_error(self.budget.noise, self.n_people, len(self.names)) > MOSTLY_NOISE

    def attributes(self) -> dict[str, Any]:
        """Return the estimator's public results."""
        rules = ReleaseSchema([], self.rules).rule_texts(self.names)
        return {
            "n_people_": self.n_people,
            "person_columns_": [self.names[i] for i in self.shape.constants],
            "rules_": rules + [rule.text(self.names) for rule in self.series_rules],
            "budget_": self.budget.spent(),
            "guarantee_": self.budget.guarantee(),
            "bound_": (self.budget.best_auc, self.budget.most_found),
        }


def _declared_rules(settings: Settings, domain: list[Declared], names: list[Any]) -> list[Rule]:
    """Return the stated rules. None is looked for, as that would read the rows."""
    if listed := split_auto(settings.identifiers)[1]:
        raise ValueError(f"With epsilon, drop the identifiers {listed} from X.")
    stated = [rule for rule in split_auto(settings.rules)[1] if not is_series_rule(rule)]
    rules, columns = parse_rules(stated, names), [d.column for d in domain]
    if any(isinstance(rule, Lookup) for rule in rules):
        raise ValueError(
            "With epsilon, a rule such as 'code -> name' would take its table from the data. Drop "
            "the second column from X, and add it to the sample with Series.map."
        )
    check_kinds(rules, columns, names)
    check_feasible(columns, rules)
    return rules


def _declared_series_rules(
    settings: Settings, domain: list[Declared], names: list[Any], time: int | None
) -> list[SeriesRule]:
    """Return the stated rules across a person's rows."""
    stated = list(filter(is_series_rule, split_auto(settings.rules)[1]))
    possible = {
        rule.text(names): rule
        for i, own in enumerate(domain if stated and time is not None else ())
        if i != time
        for rule in declarable_rules(i, own.column, own.floats(np.arange(len(own.values or ()))))
    }
    if unknown := [rule for rule in stated if rule not in possible]:
        raise ValueError(
            f"With epsilon, the rules {unknown} cannot be kept. Across rows, and given a "
            "time_column, it keeps 'total never falls', 'left never rises', and 'nothing after "
            "died == True' for a value that the column's domain lists. Derive other columns from "
            "the sample."
        )
    return [possible[rule] for rule in stated]


def _warn_if_noise(budget: Budget, n_people: float, n_columns: int) -> None:
    error = distribution_error(budget.noise, n_people, n_columns)
    if error > MOSTLY_NOISE:
        needed = people_needed(budget.noise, 0.05, n_columns)
        warn_result(
            f"At epsilon={budget.epsilon:g}, this model is mostly noise: expect a column's "
            f"cumulative shares to be off by {error:.2f}. An error of 0.05 takes about {needed:,} "
            "people, or else fewer columns or a larger epsilon. Another fit spends again, so ask "
            "forecast() first."
        )
