"""Draw rows for strata, and hand them out to real rows."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..._data import randomness
from ..._data.people import cells
from ..table.schema import ReleaseSchema
from .generator import Generator

_BATCH_VALUES = 2**19
_BLOCK = 256  # assignment is cubic, so a person's rows of a stratum are matched so many at a time


def draws(
    generator: Generator, schema: ReleaseSchema, strata: np.ndarray, order: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of positions, each with as many fresh rows of their stratum.

    No real row comes in here. That is the guarantee: whatever follows only reorders the draws.
    """
    width = len(schema.discrete)
    for part in cells(strata[order]):
        for batch in np.array_split(
            order[part], -(-len(part) // max(_BLOCK, _BATCH_VALUES // width))
        ):
            drawn = generator.draw(strata[batch[0]], randomness.normal(len(batch), width))
            yield batch, schema.settle(drawn)


def hand_out(real: np.ndarray, drawn: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Return the order of the draws that best follows each person's rows. None changes owner."""
    order = np.arange(len(real))
    for own in cells(people):
        for block in np.array_split(own, -(-len(own) // _BLOCK)) if len(own) > 1 else ():
            agreement = _standard(real[block]) @ _standard(drawn[block]).T
            order[block] = block[linear_sum_assignment(_cost(agreement))[1]]
    return order


def _standard(rows: np.ndarray) -> np.ndarray:
    missing = np.isnan(rows)
    rows = np.where(missing, 0, rows)
    rows -= rows.sum(0) / np.maximum((~missing).sum(0), 1)
    rows[missing] = 0
    rows /= np.abs(rows).max(0).clip(1e-300)  # or squares may overflow
    return rows / np.linalg.norm(rows, axis=0).clip(1e-300)


def _cost(agreement: np.ndarray) -> np.ndarray:
    """Return costs with the same best assignment, which the solver finds sooner."""
    return agreement.max(0) - agreement
