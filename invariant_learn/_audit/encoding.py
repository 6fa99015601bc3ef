"""Any table as scaled numbers, for the audit's attackers and distances."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._data.preprocessing import Preprocessor, less_origins, origins_of
from .._data.tables import category_names, is_text, numbers, unpacked
from .._data.text import mostly, spelled_numbers

_CATEGORIES = 64


def is_quantity(column: pd.Series) -> bool:
    """Say whether a column holds numbers or times, or many different numbers as text."""
    if not is_text(column):
        return True
    return mostly(~np.isnan(spelled_numbers(pd.unique(category_names(column.dropna())))), 0.9)


def quantities(frame: pd.DataFrame, origins: dict[int, int] | None = None) -> np.ndarray:
    """Return columns as floats, with NaN for whatever is not a finite number."""
    frame = frame.copy(deep=False)
    for i in [i for i, dtype in enumerate(frame.dtypes) if dtype.kind not in "biufMm"]:
        if is_text(unpacked(column := frame.iloc[:, i])):
            frame.isetitem(i, spelled_numbers(category_names(column)))
    values = numbers(less_origins(frame, origins or {}))
    values[np.isinf(values)] = np.nan
    return values


def codes(column: pd.Series) -> np.ndarray:
    """Return a column as floats that are equal where its values are, and NaN where missing."""
    if is_quantity(column):
        return quantities(column.to_frame())[:, 0]
    return np.where(column.isna(), np.nan, pd.factorize(category_names(column))[0])


@dataclass(frozen=True)
class Encoder:
    """Standardises numbers robustly, and one-hot encodes gaps and the commonest categories."""

    preprocessor: Preprocessor
    has_gaps: np.ndarray
    origins: dict[int, int]  # like has_gaps, by position among the numeric columns

    @classmethod
    def fit(cls, sample: pd.DataFrame) -> "Encoder":
        numeric = [i for i in range(sample.shape[1]) if is_quantity(sample.iloc[:, i])]
        origins = origins_of(sample.iloc[:, numeric], range(len(numeric)))
        values = pd.DataFrame(quantities(sample.iloc[:, numeric], origins))
        low, high = (values.quantile(q).to_numpy() for q in (0.01, 0.99))
        bulk = pd.DataFrame(values.to_numpy().clip(low, high))
        scale = bulk.std().where(high > low, values.std()).to_numpy()
        categories = {
            i: list(pd.Series(category_names(sample.iloc[:, i])).value_counts().index[:_CATEGORIES])
            for i in sorted(set(range(sample.shape[1])) - set(numeric))
        }
        moments = bulk.mean().to_numpy(), np.where(scale > 0, scale, 1)
        preprocessor = Preprocessor(sample.shape[1:], True, categories, *moments)
        return cls(preprocessor, values.isna().any().to_numpy(), origins)

    def __call__(self, part: pd.DataFrame) -> np.ndarray:
        values = quantities(part.iloc[:, self.preprocessor.numeric], self.origins)
        gaps = np.isnan(values[:, self.has_gaps])
        blocks = self.preprocessor.scaled(values), gaps, *self.preprocessor.one_hot(part)
        return np.hstack(blocks, dtype=np.float32)

    def true_values(self, part: pd.DataFrame) -> np.ndarray:
        """Return floats that are equal only where the values are: numbers unscaled, text hashed."""
        values, numeric = np.full(part.shape, np.nan), self.preprocessor.numeric
        values[:, numeric] = quantities(part.iloc[:, numeric], self.origins)
        for i in np.flatnonzero(np.isnan(values).any(0)):
            rest = np.isnan(values[:, i])
            values[rest, i] = pd.util.hash_array(category_names(part.iloc[rest, i])) >> 11
        return values + 0.0  # -0.0 has other bits than 0.0
