"""Score a search's pairs, all at once or in a race's rounds, with progress and a checkpoint."""

from collections.abc import Callable, Iterable
from itertools import product
from math import ceil
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from .._base.routing import steps_of
from .._network.base import can_stage
from . import _race, _results
from ._checkpoint import Checkpoint
from ._dispatch import Dispatcher, stack_size
from ._members import Outcome, Pair, SearchSpec
from ._rules import RefitRule

# Successive halving: train every network for a while, and let the best go on from there.

SHARE = 0.2  # of each candidate's steps
# Splits, and the share of all candidates that go on. Three people alone can favour a poor one.
STAGES = ((3, 1 / 4), (10, 1 / 8))
_FEWEST_CANDIDATES, _FEWEST_EPOCHS = 6, 20


def can_halve(spec: SearchSpec) -> bool:
    """Say whether there are many candidates, each with one long training that a stack can pause."""

    def pauses(model: Any) -> bool:
        networks = [step for step in steps_of(model) if can_stage(step)]
        if len(networks) != 1 or stack_size(model, spec.X, 1) == 1:
            return False
        epochs = networks[0].max_epochs
        return networks[0].optimizer == "rmsprop" and (epochs == "auto" or epochs >= _FEWEST_EPOCHS)

    models = map(spec.model, range(len(spec.candidates)))
    return len(spec.candidates) >= _FEWEST_CANDIDATES and all(map(pauses, models))


def qualified(scores: np.ndarray, places: int) -> np.ndarray:
    """Return the best candidates of (candidates, splits), and all that have no score."""
    means = scores[:, np.isfinite(scores).any(0)].sum(1)
    judged = np.sort(means[np.isfinite(means)])[::-1]
    last = judged[:places].min(initial=np.inf)
    return np.flatnonzero(~np.isfinite(means) | (means >= last))


def most_invariant(
    scores: np.ndarray, invariance: np.ndarray, places: int, tolerance: float
) -> np.ndarray:
    """Return the most invariant candidates among those that may end within ``tolerance``."""
    means = np.nan_to_num(scores[:, np.isfinite(scores).any(0)], nan=-np.inf)
    means = means.sum(1) / max(means.shape[1], 1)
    near = np.flatnonzero((means >= means.max() - 2 * tolerance) & np.isfinite(invariance))
    return near[np.argsort(-invariance[near], kind="stable")[:places]]


Outcomes = dict[Pair, Outcome]


class Runner:
    """Collects the ``outcomes`` of whole fits."""

    def __init__(self, spec: SearchSpec, checkpoint: Any, n_jobs: int | None, bar: tqdm) -> None:
        self.spec, self.bar, self.shape = spec, bar, (len(spec.candidates), len(spec.splits))
        self.kept, self.dispatcher = Checkpoint.if_safe(checkpoint, spec), Dispatcher(spec, n_jobs)
        self.outcomes: Outcomes = {}
        self.partial: Outcomes = {}

    def grid(self) -> None:
        self._score(np.ndindex(self.shape), self.outcomes)

    def race(self, rule_for: Callable[[Outcomes], RefitRule], error_score: Any) -> None:
        """Run rounds, after successive halving if the rule allows it."""

        def tables(outcomes: Outcomes = self.outcomes) -> dict[str, np.ndarray]:
            failure = np.nan if error_score == "raise" or np.isnan(error_score) else -np.inf
            names = rule_for(outcomes).metrics
            return {n: _results.table(self.spec, outcomes, f"test_{n}", failure) for n in names}

        def verdict(standings: dict[str, _race.Standings]) -> np.ndarray:
            return rule_for(self.outcomes).verdict(standings)

        starters = np.arange(self.shape[0])
        rule = rule_for({})
        for count, share in STAGES if rule.halves and can_halve(self.spec) else ():
            if len(starters) > (places := max(ceil(share * self.shape[0]), 2)):
                splits = _race.first_splits(self.shape[1], count).tolist()
                pairs = product(starters.tolist(), splits)
                self._score([pair for pair in pairs if pair not in self.partial], self.partial)
                (scores,) = tables(self.partial).values()
                chosen = qualified(scores[starters], places)
                if rule.invariance is not None:
                    hiding = most_invariant(
                        scores[starters], rule.invariance[starters], places, rule.tolerance
                    )
                    chosen = np.union1d(chosen, hiding)
                starters = starters[chosen]
        for batch in _race.rounds(*self.shape, verdict, tables, starters):
            self._score(batch, self.outcomes)

    def _score(self, pairs: Iterable[Any], outcomes: Outcomes) -> None:
        share, left = SHARE if outcomes is self.partial else 1, {}
        for pair in pairs:
            if done := self.kept and self.kept.load(pair, share):
                outcomes[pair] = done
            else:
                left[pair] = self.partial[pair].paused if pair in self.partial else None
        self.bar.total += len(left)
        for outcome in self.dispatcher.run(left, share):
            if outcome.pair in self.partial:
                outcome.values["fit_time"] += self.partial[outcome.pair].values["fit_time"]
            if self.kept:
                self.kept.store(outcome, share)
            outcomes[outcome.pair] = outcome
            self.bar.update()
