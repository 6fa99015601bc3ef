"""The strongest attacker of membership: one who knows every other participant's rows.

A table that keeps a study's conclusions keeps its sums. The insider takes the others' sums from
the table's, and asks whether what is left is the suspect's. That works on any accurate table, and
on the means in the study's own paper. So it is measured and stated, but does not stop a save.
"""

from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.covariance import ledoit_wolf

from .._data.people import group_indices
from .findings import MEASURED, RISK, Finding, interval
from .membership import TABLES_A_ROUND, Game, auc_and_influence
from .study import CodedTable, Encoder

INSIDER = "Who took part, to an insider"
_NOTE = (
    "The AUC of an attacker who has the very rows of a person and of all other participants, and "
    "can make tables. Only differential privacy stops them, so this is not counted as a leak."
)
_STAGES, _MOST_STRATA = 8, 20  # of time, and of labels
_MOST_SUMS, _MOST_PAIRED = 500, 12
_LEAST_NOISE = 0.01  # of the median sum's


class Sums:
    """Each column's sum at each stage of time, or else in each label, and products of columns."""

    def __init__(self, real: CodedTable, time_column: Any, labelled: bool) -> None:
        self.encode, self.labelled = Encoder.fit(real.table), labelled
        self.time = [name for name in real.table if name == time_column]
        self.encode_time = Encoder.fit(real.table[self.time]) if self.time else None
        strata = self._strata(real)
        shares = np.linspace(0, 1, _STAGES if self.time else _MOST_STRATA, endpoint=False)
        self.edges = np.unique(np.quantile(strata, shares, method="nearest"))[1:]

    def of_people(self, rows: CodedTable, people: np.ndarray) -> np.ndarray:
        """Return a row of sums for each person. The first is their number of rows."""
        n_strata = len(self.edges) + 1
        values = np.c_[np.ones(len(rows)), self.encode(rows.table)[:, : _MOST_SUMS // n_strata]]
        paired = values[:, : _MOST_PAIRED + 1]
        in_stratum = np.eye(n_strata)[np.searchsorted(self.edges, self._strata(rows), "right")]
        pairs = np.triu_indices(paired.shape[1])
        return np.array(
            [
                np.append((paired[own].T @ paired[own])[pairs], in_stratum[own].T @ values[own])
                for own in group_indices(people)
            ]
        )

    def _strata(self, rows: CodedTable) -> np.ndarray:
        if self.encode_time is None:
            return rows.labels * self.labelled
        return self.encode_time.true_values(rows.table[self.time])[:, 0]


def insider(game: Game, time_column: Any) -> Finding:
    """Return the AUC of the better of two insiders, on at least two rounds of remade tables."""
    assert game.sources is not None
    labelled = all((table.labels >= 0).any() for table in game.tables)
    sums = Sums(game.sources, time_column, labelled)
    real = sums.of_people(game.sources, game.sources.people)
    made = np.vstack([sums.of_people(table, np.zeros(len(table), int)) for table in game.tables])

    # What each person adds to a study beyond as many average rows, and what each table holds.
    average = real.sum(0) / real[:, 0].sum()
    added = real - real[:, :1] * average
    held = (made / made[:, :1] - average) * (game.inside @ real[:, :1])
    spreads = np.where(added.std(0) > 1e-6, added.std(0), np.inf)
    added, errors = added / spreads, (held - game.inside @ added) / spreads

    covariance = ledoit_wolf(added)[0] + 1e-3 * np.eye(added.shape[1])
    whitened = np.linalg.solve(covariance, added.T).T
    rounds, scores = np.arange(len(errors)) // TABLES_A_ROUND, []
    for error, inside, own in zip(errors, game.inside, rounds, strict=True):
        # The tables of the other rounds show which sums are kept closely.
        bias, noise = errors[rounds != own].mean(0), errors[rounds != own].var(0)
        noise += _LEAST_NOISE * np.median(noise) + 1e-6
        # The table less all the others, measured from halfway between nobody and the suspect.
        left = error - bias + (inside[:, None] - 0.5) * added
        scores.append([(left * weights).sum(1) for weights in (whitened, added / noise)])

    ranks = rankdata(np.hstack(scores), axis=1)
    value, influence = max(
        (auc_and_influence(own, game.inside) for own in ranks), key=lambda found: found[0]
    )
    return Finding(RISK, INSIDER, MEASURED, value, *interval(value, influence), 0.5, note=_NOTE)
