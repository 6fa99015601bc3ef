"""Any table as scaled numbers, for attackers and distances."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..._data.tables import category_names, is_text, numbers

_CATEGORIES, _CLIP = 64, 8.0


def is_quantity(column: pd.Series) -> bool:
    """Say whether a column holds numbers or times, or many different numbers as text."""
    if not is_text(column):
        return True
    values = pd.Series(pd.unique(category_names(column.dropna())))
    return len(values) > 10 and pd.to_numeric(values, errors="coerce").notna().mean() > 0.9


def quantities(frame: pd.DataFrame) -> np.ndarray:
    """Return columns as floats, with NaN for whatever is not a finite number."""
    if not frame.shape[1]:
        return np.empty(frame.shape)
    text = [i for i, dtype in enumerate(frame.dtypes) if dtype.kind not in "biufMm"]
    frame = frame.copy(deep=False)
    for i in text:
        if is_text(column := frame.iloc[:, i]):
            frame.isetitem(i, pd.to_numeric(category_names(column), errors="coerce"))
    values = numbers(frame)
    values[np.isinf(values)] = np.nan
    return values


def codes(column: pd.Series) -> np.ndarray:
    """Return a column as floats that are equal where its values are, and NaN where missing."""
    if is_quantity(column):
        return quantities(column.to_frame())[:, 0]
    return np.where(column.isna(), np.nan, pd.factorize(category_names(column))[0])


@dataclass(frozen=True)
class Encoder:
    """Scales numbers by their bulk, and flags missing values and the commonest categories."""

    numeric: list[int]
    centre: np.ndarray
    scale: np.ndarray
    gapped: np.ndarray
    categories: dict[int, list[str]]

    @classmethod
    def fit(cls, sample: pd.DataFrame) -> "Encoder":
        numeric = [i for i in range(sample.shape[1]) if is_quantity(sample.iloc[:, i])]
        values = pd.DataFrame(quantities(sample.iloc[:, numeric]))
        low, high = (values.quantile(q).to_numpy() for q in (0.01, 0.99))
        bulk = pd.DataFrame(values.to_numpy().clip(low, high))
        scale = bulk.std().where(high > low, values.std()).to_numpy()
        categories = {
            i: pd.Series(category_names(sample.iloc[:, i])).value_counts().index[:_CATEGORIES]
            for i in sorted(set(range(sample.shape[1])) - set(numeric))
        }
        return cls(
            numeric,
            bulk.mean().to_numpy(),
            np.where(scale > 0, scale, 1),
            values.isna().any().to_numpy(),
            {i: names.tolist() for i, names in categories.items()},
        )

    def __call__(self, part: pd.DataFrame) -> np.ndarray:
        values = (quantities(part.iloc[:, self.numeric]) - self.centre) / self.scale
        blocks = [np.nan_to_num(values).clip(-_CLIP, _CLIP), np.isnan(values[:, self.gapped])]
        for i, names in self.categories.items():
            found = pd.Index(names, dtype=object).get_indexer(category_names(part.iloc[:, i]))
            blocks.append(found[:, None] == np.arange(len(names)))
        return np.hstack(blocks, dtype=np.float32)
