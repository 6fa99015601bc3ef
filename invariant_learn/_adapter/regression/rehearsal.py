"""Rehearse a calibration on training people whom a model has not seen."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from .process import Episodes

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
