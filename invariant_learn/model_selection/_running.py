"""Run a search's pairs through joblib, at once or in a race, with progress and a checkpoint."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import product
from math import ceil
from typing import Any

import numpy as np
import torch
from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from .._base.routing import steps_of
from .._network.base import can_stage
from .._network.tuning import Memo
from .._training.stack import Paused
from .._warnings import quiet
from . import _race, _results
from ._checkpoint import Checkpoint
from ._members import Outcome, Pair, SearchSpec, evaluate, tune
from ._results import RefitRule

# A CPU is fastest while a stack's tensors stay in its cache; a GPU would take many more.
# But scores are reported and kept only when a task ends, so its size is what a kill can lose.
_CPU_MEMBERS, _CUDA_MEMBERS = 12, 64
_PER_MEMBER = {"lambda_", "gamma", "alpha", "epsilon", "max_epochs", "random_state"}
_RESENDS = 3
# Successive halving: train every network for a while, and let the best go on from there.

SHARE = 0.2  # of each candidate's steps
# Splits, and the share of all candidates that go on. Three people alone can favour a poor one.
STAGES = ((3, 1 / 4), (10, 1 / 8))
_FEWEST_CANDIDATES, _FEWEST_EPOCHS = 6, 20


def stack_size(model: Any, X: Any, workers: int) -> int:
    """Guess the best size of a task. Each worker decides what really stacks."""
    for step in steps_of(model):
        if not can_stage(step) or step.callbacks:
            continue
        if step.backbone == "mlp" or (step.backbone == "auto" and getattr(X, "ndim", 2) <= 2):
            if str(step.device) != "cpu" and torch.cuda.is_available():
                return _CUDA_MEMBERS
            return min(
                _CPU_MEMBERS * (1 if workers > 1 else torch.get_num_threads()), _CUDA_MEMBERS
            )
    return 1


def plan(spec: SearchSpec, pairs: Sequence[Pair], workers: int) -> list[list[Pair]]:
    """Return tasks whose pairs are likely to share a shape and a length of training."""
    kinds: dict[str, list[Pair]] = {}
    for pair in sorted(pairs, key=lambda pair: (-len(spec.splits[pair[1]].train), pair[1])):
        shape = {
            name: (value == 0 and name.endswith("lambda_"))
            if name.rpartition("__")[2] in _PER_MEMBER
            else value
            for name, value in spec.candidates[pair[0]].items()
        }
        kinds.setdefault(repr(shape), []).append(pair)
    tasks = []
    for alike in kinds.values():
        size = stack_size(spec.model(alike[0][0]), spec.X, workers)
        size = size if spec.stack_size is None or size == 1 else spec.stack_size
        count = min(len(alike), workers * ceil(len(alike) / (size * workers)))
        tasks += [[alike[i] for i in part] for part in np.array_split(range(len(alike)), count)]
    return tasks


def _local(spec: Any) -> SearchSpec:
    # With one worker joblib runs the task here, where Dask's future is still a future.
    return spec if isinstance(spec, SearchSpec) else spec.result()


def _evaluate(
    spec: Any, pairs: dict[Pair, Paused | None], share: float, memo: Memo
) -> tuple[list[Outcome], Memo]:
    with quiet() if share < 1 else nullcontext():  # half-way, a network may still look collapsed
        return evaluate(_local(spec), pairs, share, memo), memo


def _tune(spec: Any, pair: Pair) -> Memo:
    return tune(_local(spec), pair)


def _tunes_itself(model: Any) -> bool:
    networks = [step for step in steps_of(model) if can_stage(step)]
    names = "input_noise", "group_shift", "temperature"
    return any(getattr(step, name, None) == "auto" for step in networks for name in names)


class Dispatcher:
    """Runs pairs of one search, over any number of rounds. A cluster gets its data once."""

    def __init__(self, spec: SearchSpec, n_jobs: int | None) -> None:
        self.spec, self.n_jobs = spec, n_jobs
        self.client = getattr(get_active_backend()[0], "client", None)
        self.workers = effective_n_jobs(-1 if self.client and n_jobs is None else n_jobs)
        self.shared: Any = None if self.client else spec
        self.memo: Memo = {}
        # Workers that met the same split at once would each tune it. So that comes first.
        first = spec.model(0)
        self.untuned = (
            self.workers > 1 and _tunes_itself(first) and stack_size(first, spec.X, 1) > 1
        )

    def run(self, pairs: dict[Pair, Paused | None], share: float) -> Iterator[Outcome]:
        """Yield each pair's outcome as soon as its task is done."""
        left, resends = dict(pairs), 0
        while left:
            if self.client and (self.shared is None or self.shared.status != "finished"):
                # joblib would leave the only copy with one worker, and lose it if that one dies.
                self.shared = self.client.scatter([self.spec], broadcast=True, hash=False)[0]
            parallel = Parallel(self.n_jobs, return_as="generator_unordered", batch_size=1)
            planned = plan(self.spec, [*left], self.workers)
            tasks = [{pair: left[pair] for pair in task} for task in planned]
            try:
                if self.untuned:
                    splits = range(len(self.spec.splits))
                    for memo in parallel(delayed(_tune)(self.shared, (0, s)) for s in splits):
                        self.memo |= memo
                    self.untuned = False
                known = self.memo if self.workers == 1 else dict(self.memo)
                for done, memo in parallel(
                    delayed(_evaluate)(self.shared, task, share, known) for task in tasks
                ):
                    self.memo |= memo
                    for outcome in done:
                        del left[outcome.pair]
                        yield outcome
            except Exception:
                # Dask reruns a dead worker's tasks, but cannot replace data that all of them lost.
                resends += 1
                if not self.client or self.shared.status == "finished" or resends > _RESENDS:
                    raise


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
