"""Notice repeated measures that were passed without ``people``."""

import numpy as np
import pandas as pd
from scipy.stats import chi2

_BLOCK = 25
_RISK, _LEAST_RATIO = 1e-4, 1.3

OWN_SPLITS = "cv is a list of splits, as if to keep people together"


def sign_in_order(decided: np.ndarray, outcome: np.ndarray, unit: np.ndarray) -> str:
    """Return a clause if neighbouring rows are decided more alike than independent ones are.

    ``outcome`` codes each row's label and group, by which a table may well be sorted. Of the
    copies that share a ``unit``, the first is used.
    """
    rows = np.sort(np.unique(unit, return_index=True)[1])
    common = pd.Series(decided[rows] == np.bincount(decided).argmax(), dtype=float)
    rest = (common - common.groupby(outcome[rows]).transform("mean")).to_numpy()
    blocks = rest[: len(rest) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    if not blocks.any():
        return ""
    ratio = (blocks.sum(1) ** 2).sum() / (blocks**2).sum()
    alike = ratio > max(_LEAST_RATIO, chi2.isf(_RISK, len(blocks)) / len(blocks))
    return "Neighbouring rows are alike, as one person's are" if alike else ""
