"""Score a search's pairs, all at once or in a race's rounds, with progress and a checkpoint."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from . import _race, _results
from ._checkpoint import Checkpoint
from ._dispatch import Dispatcher
from ._members import Outcome, Pair, SearchSpec
from ._rules import RefitRule

Outcomes = dict[Pair, Outcome]


def race(
    spec: SearchSpec,
    outcomes: Outcomes,
    rule_for: Callable[[Outcomes], RefitRule],
    error_score: Any,
) -> Iterator[list[Pair]]:
    """Return a race's rounds, each of which is decided by the ``outcomes`` as they then are."""

    def tables() -> dict[str, np.ndarray]:
        names = rule_for(outcomes).metrics
        failure = np.nan if error_score == "raise" or np.isnan(error_score) else -np.inf
        return {n: _results.table(spec, outcomes, f"test_{n}", failure) for n in names}

    shape = len(spec.candidates), len(spec.splits)
    return _race.rounds(*shape, lambda standings: rule_for(outcomes).verdict(standings), tables)


def run(
    spec: SearchSpec,
    rounds: Iterable[list[Pair]] | None,
    outcomes: Outcomes,
    checkpoint: Any,
    n_jobs: int | None,
    verbose: bool,
) -> None:
    """Add the outcomes of each round's pairs, or of all pairs, to ``outcomes``."""
    n_splits = len(spec.splits)
    every: list[Any] = list(np.ndindex(len(spec.candidates), n_splits))
    kept, dispatcher = Checkpoint.if_safe(checkpoint, spec), Dispatcher(spec, n_jobs)
    with tqdm(total=len(every), unit="fit", disable=not verbose) as bar:
        for pairs in [every] if rounds is None else rounds:
            alive = {candidate for candidate, _ in pairs}
            bar.total = len(alive) * n_splits + sum(c not in alive for c, _ in outcomes)
            outcomes |= {pair: done for pair in pairs if kept and (done := kept.load(pair))}
            bar.update(len(outcomes) - bar.n)
            for outcome in dispatcher.run([pair for pair in pairs if pair not in outcomes]):
                if kept:
                    kept.store(outcome)
                outcomes[outcome.pair] = outcome
                bar.update()
        bar.total = bar.n
