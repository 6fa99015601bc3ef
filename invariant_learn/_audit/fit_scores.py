"""The attackers of membership: scores of how well a person's rows fit a released table.

No score depends on who took part, so membership.py can permute the truth against them.
"""

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import ndtri
from sklearn.metrics import pairwise_distances_argmin_min

from .._data.people import cumcount, group_indices
from .encoding import Encoder
from .study import CodedTable

# The attackers who compare a table with real people, and so need more than the table.
INFORMED = ("shift", "people's shift")
_MOST_FEATURES, _NEAREST_ROWS = 2000, 3000
_FEWEST_ROWS = 10  # of a label, for a model of its own
_RIDGE, _FLOOR, _DEGREES = 0.05, 1e-3, 5
_EDGES = ndtri(np.arange(1, 16) / 16)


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
