"""The most accurate decisions under limits on the groups' rates, as a linear programme."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

# Accuracy charged for each unit by which a limit is broken, so that there is always a solution.
FINE = 10.0


@dataclass(frozen=True)
class Scores:
    """All that a rule knows about some rows."""

    label: np.ndarray  # (rows, classes): P(y | x)
    cell: np.ndarray  # (rows, cells): P(stratum, group | x)

    def adjusted(self, prices: np.ndarray) -> np.ndarray:
        """Return each class's probability less its price. ``prices`` is (cells, classes)."""
        return self.label - self.cell @ prices

    def decide(self, prices: np.ndarray) -> np.ndarray:
        return self.adjusted(prices).argmax(1)


class Programme:
    """Maximise the expected accuracy while each group's rate stays in a band with the others'.

    The variables are, in order: each row's share of each class but its likeliest; the centre of
    each band; each rate's place in its band; and how far each rate lies above and below it.
    """

    def __init__(
        self, scores: Scores, weight: np.ndarray, present: np.ndarray, compared: np.ndarray
    ) -> None:
        """``present`` is (strata, groups), and says which cells have a rate to limit."""
        n_rows, n_classes = scores.label.shape
        weight = weight / weight.sum()
        self.shape = present.size, n_classes
        self.cells, self.compared = np.flatnonzero(present), compared
        self.mass = np.maximum(weight @ scores.cell[:, self.cells], 1e-12)
        part = weight[:, None] * scores.cell[:, self.cells] / self.mass  # a row's part in a rate

        likeliest = scores.label.argmax(1)
        row, choice = np.nonzero(np.arange(n_classes) != likeliest[:, None])
        self.start = part.T @ (likeliest[:, None] == compared)
        part = sparse.csr_array(np.where(part > 1e-3 / n_rows, part, 0)[row].T)
        moves = [(choice == k).astype(float) - (likeliest[row] == k) for k in compared]
        self.moves = sparse.vstack([part * move for move in moves]).tocsr()
        self.moves.eliminate_zeros()

        self.stratum = self.cells // present.shape[1]
        bands = sparse.kron(sparse.eye(len(compared)), np.eye(len(present))[self.stratum])
        one = sparse.eye(bands.shape[0])
        # Scaled by the number of rows, so that the solver's tolerances are small beside a row.
        self.equalities = sparse.hstack([n_rows * self.moves, -bands, -one, -one, one]).tocsc()
        loss = n_rows * weight[row] * (scores.label.max(1)[row] - scores.label[row, choice])
        self.sizes = len(row), bands.shape[1], bands.shape[0], 2 * bands.shape[0]
        self.cost = np.r_[loss, np.repeat([0, 0, FINE], self.sizes[1:])]
        self.n_rows = n_rows
        self.one_class = {}  # with two classes, the bounds of the shares already say this
        if n_classes > 2:
            entries = np.ones(len(row)), (row, np.arange(len(row)))
            shares = sparse.csc_array(entries, shape=(n_rows, len(self.cost)))
            self.one_class = {"A_ub": shares, "b_ub": np.ones(n_rows)}

    def solve(self, gaps: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the dual prices, and the rates that the solution expects.

        The limits, ``gaps``, are (strata, compared). They apply to those rates plus ``offsets``,
        which are both (present cells, compared).
        """
        lower = np.repeat([0, -np.inf, 0, 0], self.sizes)
        upper = np.repeat([1, np.inf, np.nan, np.inf], self.sizes)
        upper[np.isnan(upper)] = self.n_rows * gaps[self.stratum].T.ravel()
        solution = linprog(
            self.cost,
            A_eq=self.equalities,
            b_eq=-self.n_rows * (self.start + offsets).T.ravel(),
            bounds=np.c_[lower, upper],
            options={"presolve": False},
            **self.one_class,
        )
        if not solution.success:
            raise RuntimeError(f"The linear programme was not solved: {solution.message}")
        duals = solution.eqlin.marginals.reshape(len(self.compared), -1).T
        prices = np.zeros(self.shape)
        prices[np.ix_(self.cells, self.compared)] = -duals / self.mass[:, None]
        moved = self.moves @ solution.x[: self.sizes[0]]
        return prices, self.start + moved.reshape(len(self.compared), -1).T
