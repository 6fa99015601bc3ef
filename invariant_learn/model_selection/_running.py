"""Score a search's pairs, all at once or in a race's rounds, with progress and a checkpoint."""

from collections.abc import Callable, Iterable
from itertools import product
from math import ceil
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from . import _heat, _race, _results
from ._checkpoint import Checkpoint
from ._dispatch import Dispatcher
from ._members import Outcome, Pair, SearchSpec
from ._rules import RefitRule

Outcomes = dict[Pair, Outcome]


class Runner:
    """Collects the ``outcomes`` of whole fits."""

    def __init__(self, spec: SearchSpec, checkpoint: Any, n_jobs: int | None, bar: tqdm) -> None:
        self.spec, self.bar, self.shape = spec, bar, (len(spec.candidates), len(spec.splits))
        self.kept, self.dispatcher = Checkpoint.if_safe(checkpoint, spec), Dispatcher(spec, n_jobs)
        self.outcomes: Outcomes = {}
        self.heat: Outcomes = {}

    def grid(self) -> None:
        self._score(np.ndindex(self.shape), self.outcomes)

    def race(
        self, rule_for: Callable[[Outcomes], RefitRule], error_score: Any, for_best: bool
    ) -> None:
        """Run rounds. Only a race ``for_best`` score has a heat: a leak shows late in training."""

        def tables(outcomes: Outcomes = self.outcomes) -> dict[str, np.ndarray]:
            failure = np.nan if error_score == "raise" or np.isnan(error_score) else -np.inf
            names = rule_for(outcomes).metrics
            return {n: _results.table(self.spec, outcomes, f"test_{n}", failure) for n in names}

        def verdict(standings: dict[str, _race.Standings]) -> np.ndarray:
            return rule_for(self.outcomes).verdict(standings)

        starters = np.arange(self.shape[0])
        for count, share in _heat.STAGES if for_best and _heat.has_heat(self.spec) else ():
            if len(starters) > (places := max(ceil(share * self.shape[0]), 2)):
                splits = _race.first_splits(self.shape[1], count).tolist()
                pairs = product(starters.tolist(), splits)
                self._score([pair for pair in pairs if pair not in self.heat], self.heat)
                (scores,) = tables(self.heat).values()
                starters = starters[_heat.qualified(scores[starters], places)]
        for batch in _race.rounds(*self.shape, verdict, tables, starters):
            self._score(batch, self.outcomes)

    def _score(self, pairs: Iterable[Any], outcomes: Outcomes) -> None:
        share, left = _heat.SHARE if outcomes is self.heat else 1, {}
        for pair in pairs:
            if done := self.kept and self.kept.load(pair, share):
                outcomes[pair] = done
            else:
                left[pair] = self.heat[pair].paused if pair in self.heat else None
        self.bar.total += len(left)
        for outcome in self.dispatcher.run(left, share):
            if outcome.pair in self.heat:
                outcome.values["fit_time"] += self.heat[outcome.pair].values["fit_time"]
            if self.kept:
                self.kept.store(outcome, share)
            outcomes[outcome.pair] = outcome
            self.bar.update()
