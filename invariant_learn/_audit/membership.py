"""Membership inference: can a participant be told from other people?

Several attackers score how well each person's rows fit each table. No score depends on who took
part, so the best of them is tested by permuting who did: for its AUC, and for its true-positive
rate at 1% false alarms.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.metrics import pairwise_distances_argmin_min

from .._data.people import cumcount, group_indices
from .._warnings import warn_privacy
from .findings import CLEAR, LEAK, RISK, SLIGHT, UNCLEAR, Finding, interval
from .study import CodedTable, Encoder

# The attackers who compare a table with real people, and so need more than the table.
INFORMED = ("shift", "people's shift")
_MOST_FEATURES, _NEAREST_ROWS = 2000, 3000
_FEWEST_ROWS = 10  # of a label, for a model of its own
_RIDGE, _FLOOR, _DEGREES = 0.05, 1e-3, 5
_EDGES = ndtri(np.arange(1, 16) / 16)
MEMBERSHIP, FROM_THE_TABLE = "Membership", "Membership from the table alone"
FOUND = ": found at few false alarms"
TABLES_A_ROUND = 3
FALSE_ALARMS = 0.01
SERIOUS_AUC = 0.7
_SERIOUS_SHARE = 0.1  # above the control
_RULED_OUT = 0.8  # an interval that reaches this AUC clears nobody
_LEVEL, _LEAK_LEVEL = 0.005, 0.002  # all of an audit's tests together raise under 1% false alarms
_PERMUTATIONS, _REFERENCE_FOLDS = 1000, 8
# On made-up studies the audit's best attacker has an AUC of about 0.8 at half of this, and 0.97 at
# three times. See examples/benchmarks/membership.py.
_STATISTICS_A_PERSON = 1


class Attackers:
    """Holds some rows of each person, numbered from 0, and scores tables against them."""

    def __init__(self, known: CodedTable, rng: np.random.Generator) -> None:
        self.encode = Encoder.fit(known.sample(5000, rng).table)
        self.ordered = np.sort(self.encode(known.table).T[:_MOST_FEATURES])
        self.rows = self.normal(known.table)
        self.labels, self.people = known.labels, known.people

    def normal(self, table: pd.DataFrame) -> np.ndarray:
        """Return each value's normal score among the known rows."""
        ranks = [
            own.searchsorted(values) + own.searchsorted(values, "right")
            for own, values in zip(self.ordered, self.encode(table).T, strict=False)
        ]
        return ndtri(np.transpose(ranks) / (2 * self.ordered.shape[1])).clip(-3, 3)

    def scores(self, made: CodedTable, grouped: bool) -> pd.DataFrame:
        """Return each attacker's score of each person. ``grouped`` says that it has pseudonyms."""
        rows = self.normal(made.table)
        scores = _scores(self.rows, self.labels, self.people, rows, made.labels)
        if grouped and 1 < len(np.unique(made.people)) < len(made):
            known_people, made_people = (
                _summaries(self.rows, self.people),
                _summaries(rows, made.people),
            )
            centre, scale = known_people.mean(0), known_people.std(0) + _FLOOR
            known_people, made_people = (
                (known_people - centre) / scale,
                (made_people - centre) / scale,
            )
            labels = [np.zeros(len(part), dtype=int) for part in (known_people, made_people)]
            each = _scores(
                known_people, labels[0], np.arange(len(known_people)), made_people, labels[1]
            )
            scores = scores.join(each.drop(columns="mean").add_prefix("people's "))
        return (scores - scores.mean()).fillna(0)


def _summaries(rows: np.ndarray, people: np.ndarray) -> np.ndarray:
    each = pd.DataFrame(rows[:, : _MOST_FEATURES // 2]).groupby(people)
    return np.hstack([each.mean(), each.std(ddof=0)])


def _scores(
    rows: np.ndarray,
    labels: np.ndarray,
    people: np.ndarray,
    made: np.ndarray,
    made_labels: np.ndarray,
) -> pd.DataFrame:
    """Score rows against the released ones of their label, or against all if those are few."""
    kinds, counts = np.unique(made_labels, return_counts=True)
    labels = np.where(np.isin(labels, kinds[counts >= _FEWEST_ROWS]), labels, -1)
    asked = cumcount(people) < max(1, _NEAREST_ROWS // (people.max() + 1))
    by_label = []
    for part in group_indices(labels):
        own = made if labels[part[0]] < 0 else made[made_labels == labels[part[0]]]
        fits = _fits(rows[part], people[part], own, asked[part])
        by_label.append(pd.DataFrame(fits, people[part]))
    return pd.concat(by_label).groupby(level=0).mean()


def _fits(
    rows: np.ndarray, people: np.ndarray, made: np.ndarray, asked: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each attacker's evidence from each row. Only ``asked`` rows look for their nearest."""
    centre, width = made.mean(0), made.shape[1]
    root = _cholesky(made - centre, _RIDGE)
    white, near = (
        solve_triangular(root, (part - centre).T, lower=True).T
        for part in (rows, made[:_NEAREST_ROWS])
    )
    # A Student's t, under which one wild row does not outweigh a person's others.
    misfit = (width + _DEGREES) / 2 * np.log(_DEGREES + np.square(white).sum(1))
    nearest = np.full(len(rows), np.nan)
    if asked.any():
        nearest[asked] = pairwise_distances_argmin_min(white[asked], near)[1]

    offsets = np.arange(width) * (len(_EDGES) + 1)
    bins = (np.searchsorted(_EDGES, made) + offsets).ravel()
    counts = np.bincount(bins, minlength=width * (len(_EDGES) + 1)) + 0.5
    heights = np.log(counts / len(made) + 0.1 / len(_EDGES))

    # Homer et al. 2008: is the table's mean moved from everybody's towards this person's?
    person = np.unique(people, return_inverse=True)[1]
    means = pd.DataFrame(rows).groupby(person).mean().to_numpy()
    usual = means.mean(0)
    between = _cholesky(means - usual, _RIDGE + 0.3 * width / len(means))
    away = solve_triangular(between, (np.vstack([centre, means]) - usual).T, lower=True).T
    typical = solve_triangular(root, (means - centre).T, lower=True)
    return {
        "density": -misfit - np.log(root.diagonal()).sum(),
        "mean": -np.log(np.square(typical).sum(0) + _FLOOR)[person],
        "nearest": -np.log(nearest + _FLOOR),
        "histograms": heights[np.searchsorted(_EDGES, rows) + offsets].mean(1),
        "shift": (away[1:] @ away[0])[person],
    }


def _cholesky(centred: np.ndarray, ridge: float) -> np.ndarray:
    covariance = centred.T @ centred / len(centred)
    return np.linalg.cholesky(covariance + np.diag(ridge * covariance.diagonal() + _FLOOR))


@dataclass(frozen=True)
class Game:
    """The attacker's rows of each person, numbered from 0, and tables that some of them are in."""

    known: CodedTable
    tables: list[CodedTable]
    inside: np.ndarray  # (tables, people): who took part
    grouped: bool  # whether the tables' people are pseudonyms
    sources: CodedTable | None = None  # each person's rows in the studies behind remade tables


def membership(game: Game, rng: np.random.Generator) -> Iterator[Finding]:
    """Yield the AUC and the share found, of the best informed attacker and then of a plain one."""
    attackers, remade = Attackers(game.known, rng), len(game.tables) > 1
    each = [attackers.scores(table, game.grouped) for table in game.tables]
    names = each[0].columns
    scores = np.array([s.reindex(columns=names, fill_value=0).T for s in each]).swapaxes(0, 1)
    raw = dict(zip(names, scores, strict=True))
    if remade:
        calibrated = {name: _calibrated(own) for name, own in raw.items()}
    else:
        usual = _on_other_people(attackers, game.known, rng)
        calibrated = {name: raw[name] - usual[name].to_numpy() for name in usual}
    # The two see different things: how the columns go together, and each column's own shape.
    both = np.sum(
        [calibrated[n] / (calibrated[n].std() or 1) for n in ("density", "histograms")], 0
    )
    plain = [own for name, own in raw.items() if name not in INFORMED]
    informed = [*raw.values(), *calibrated.values(), both]

    rows = "a person's other rows" if remade else "a person's rows"
    more = "can make tables from" if remade else "has real rows of"
    truths = _permuted_membership(game.inside, rng)
    yield from _judge(
        MEMBERSHIP, f"has the table and {rows}, and {more} similar people", informed, truths
    )
    yield from _judge(FROM_THE_TABLE, f"has only the table and {rows}", plain, truths)


def _calibrated(scores: np.ndarray) -> np.ndarray:
    """Take away how well each person usually fits, as Carlini et al. 2022 do.

    An unusual person otherwise looks absent from every table. A single round has no others, and
    takes away its own mean, which overstates the leak a little.
    """
    rounds = scores.reshape(-1, TABLES_A_ROUND, scores.shape[1])
    usual = rounds.mean(1, keepdims=True)
    if len(rounds) > 1:
        usual = (usual.sum(0) - usual) / (len(rounds) - 1)
    return (rounds - usual).reshape(scores.shape)


def _on_other_people(
    attackers: Attackers, known: CodedTable, rng: np.random.Generator
) -> pd.DataFrame:
    """Return how well each person fits the real rows of others, whether those took part or not."""
    fold = rng.permutation(known.people.max() + 1) % _REFERENCE_FOLDS
    by_fold = [
        attackers.scores(known.take(fold[known.people] != k), False)[fold == k]
        for k in np.unique(fold)
    ]
    return pd.concat(by_fold).sort_index()


def _permuted_membership(inside: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return who took part, then the same with the people of each round permuted."""
    n_people = inside.shape[1]
    rounds = inside.reshape(-1, min(len(inside), TABLES_A_ROUND), n_people)
    by_round = []
    for own in rounds:
        orders = np.tile(np.arange(n_people), (_PERMUTATIONS + 1, 1))
        orders[1:] = rng.permuted(orders[1:], axis=1)
        by_round.append(own[:, orders].swapaxes(0, 1))
    return np.concatenate(by_round, axis=1)


def _judge(test: str, knows: str, attackers: list[np.ndarray], truths: np.ndarray) -> list[Finding]:
    """Compare the best attacker with the best one under each permutation of who took part."""
    ranks = rankdata([scores.ravel() for scores in attackers], axis=1)
    note = f"The AUC: how often a participant is told from an outsider, by an attacker who {knows}."
    auc = _auc(test, note, ranks, truths)
    # Few outsiders set its threshold, so the second test alone cannot clear a table.
    otherwise = CLEAR if auc.verdict in (CLEAR, SLIGHT) else UNCLEAR
    return [auc, _share_found(test + FOUND, ranks, truths, otherwise)]


def _auc(test: str, note: str, ranks: np.ndarray, truths: np.ndarray) -> Finding:
    inside = truths[0]
    n_in, n_out = inside.sum(), (~inside).sum()
    aucs = (truths.reshape(len(truths), -1) @ ranks.T - n_in * (n_in + 1) / 2) / (n_in * n_out)
    best = aucs.max(1)
    value, control = float(best[0]), float(best[1:].mean())
    influence = auc_and_influence(ranks[aucs[0].argmax()], inside)[1]
    # Chance alone lifts the best of several attackers, and most of all where there is no leak.
    lift = max(0, control - 0.5) * min(1, (1 - value) / max(1 - control, 1e-9))
    low, high = interval(max(0, value - lift), influence)[0], interval(value, influence)[1]
    verdict = CLEAR if value < SERIOUS_AUC and high < _RULED_OUT else UNCLEAR
    if (p_value := np.mean(best >= value)) <= _LEVEL:
        verdict = LEAK if value >= SERIOUS_AUC and p_value <= _LEAK_LEVEL else SLIGHT
    return Finding(RISK, test, verdict, value, low, high, control, note=note)


def _share_found(test: str, ranks: np.ndarray, truths: np.ndarray, verdict: str) -> Finding:
    inside = truths[0]
    n_in, n_out = inside.sum(), (~inside).sum()
    allowed = int(FALSE_ALARMS * n_out)
    counts = np.array(
        [_true_positives(own, truths.reshape(len(truths), -1), allowed) for own in ranks]
    )
    best = counts.max(0) / n_in
    value, control = float(best[0]), float(best[1:].mean())
    if value > best[1:].max():
        verdict = LEAK if value - control > _SERIOUS_SHARE else SLIGHT
    ranked = ranks[counts[:, 0].argmax()].reshape(inside.shape)
    caught = ranked > np.sort(ranked[~inside])[-1 - allowed]
    low, high = interval(value, ((caught - value) * inside).sum(0)[inside.any(0)] / n_in)
    alarms = f"at most {FALSE_ALARMS:.0%} of the" if allowed else "none of the"
    note = (
        "The share of the participants whom that attacker finds, at a threshold that accused "
        f"{alarms} outsiders in {n_out:,} tries."
    )
    return Finding(RISK, test, verdict, value, low, high, control, note=note)


def auc_and_influence(ranks: np.ndarray, inside: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the AUC of the ranks of all tries, and each person's influence on it."""
    ranks, n_in, n_out = ranks.reshape(inside.shape), inside.sum(), (~inside).sum()
    wins = np.empty(ranks.shape)  # the share of the other side that a try is rightly ordered with
    wins[inside] = (ranks[inside] - rankdata(ranks[inside])) / n_out
    wins[~inside] = 1 - (ranks[~inside] - rankdata(ranks[~inside])) / n_in
    auc = float(wins[inside].mean())
    return auc, ((wins - auc) / np.where(inside, n_in, n_out)).sum(0)


def _true_positives(ranks: np.ndarray, truths: np.ndarray, allowed: int) -> np.ndarray:
    """Count, under each truth, the participants who outrank all but ``allowed`` outsiders."""
    order = np.argsort(-ranks, kind="stable")
    top = len(order) if truths.shape[1] < 2000 else len(order) // 8
    counts = np.empty(len(truths), dtype=int)
    # Under a permutation, the allowed outsiders turn up among the first few.
    for rows, size in (slice(1), len(order)), (slice(1, None), top):
        outsiders = (~truths[rows][:, order[:size]]).cumsum(1, dtype=np.int32)
        last = np.minimum((outsiders <= allowed).sum(1), size - 1)
        above = np.searchsorted(-ranks[order], -ranks[order][last])
        before = outsiders[np.arange(len(last)), above - 1]
        counts[rows] = np.where(above > 0, above - before, 0)
    return counts


def warn_if_few_people(n_people: int, n_columns: int, n_labels: int = 1) -> None:
    """Warn if a table keeps too many means, spreads and correlations for its people.

    Each person moves every one of them a little, and the traces add up.
    """
    statistics = n_labels * n_columns * (n_columns + 3) // 2
    if statistics > _STATISTICS_A_PERSON * n_people:
        warn_privacy(
            f"{n_people:,} people are too few for {n_columns:,} columns: the table keeps "
            f"{statistics:,} statistics of them, so someone with other rows of a person can "
            "probably tell whether that person took part. Read the Membership findings of the "
            "audit. Release fewer columns, or only if taking part is no secret."
        )
