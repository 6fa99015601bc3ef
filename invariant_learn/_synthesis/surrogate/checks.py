"""What `SurrogateAnonymizer` asks of its table, its labels and its options."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ..._data.people import count_people, is_personal
from ..._data.targets import as_columns, encode_labels, is_fractional, positions_in
from ..._warnings import warn_data, warn_privacy, warn_result
from ..base import check_enough_people
from ..visits import visit_column

_MOST_VISITS, _MOST_ARMS = 60, 8
_MAX_CORRELATIONS = 2**27
_NO_LABEL = (
    "If y is a quantity, release it as a column of X, with y=pd.qcut(y, 4, labels=False, "
    "duplicates='drop') as the label, or use CohortSynthesizer, which takes any y."
)


def check_size(n_strata: int, n_columns: int) -> None:
    """Refuse a model whose correlation matrices would not fit in memory."""
    if n_strata * n_columns**2 > _MAX_CORRELATIONS:
        raise ValueError(
            f"{n_strata:,} labels or codes of {n_columns:,} columns each need more than "
            f"{_MAX_CORRELATIONS:,} correlations. Merge labels, lower n_codes or drop columns."
        )


def shared_labels(
    y: Any, people: np.ndarray, min_people: int, required: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each row's position among the labels that enough people have, or -1, and those."""
    if y is None and required:
        raise ValueError(
            "keep='label' requires y to be passed, but the target y is None. For a table with no "
            "label, use keep='signal'."
        )
    if y is not None and is_fractional(as_columns(y, "y", len(people)).to_numpy()):
        raise ValueError(f"Unknown label type: continuous. y must hold classes. {_NO_LABEL}")
    codes, classes = (np.zeros_like(people), None) if y is None else encode_labels(y, len(people))
    check_enough_people(people, min_people)
    if classes is None:
        return codes, None
    shared = count_people(codes, people) >= min_people
    if not shared.any():
        raise ValueError(
            f"No label in y is shared by min_people={min_people} people, so each would name its "
            f"people. Merge the labels. {_NO_LABEL}"
        )
    if not shared.all():
        warn_privacy(
            f"Fewer than {min_people} people have the labels {classes[~shared][:10].tolist()}, "
            "which would name them. Nothing is learned from those rows, and release leaves them "
            f"out. To keep them, merge them into another label. {_NO_LABEL}"
        )
    return np.where(shared, shared.cumsum() - 1, -1)[codes], classes[shared]


def known_labels(y: Any, n_rows: int, classes: np.ndarray | None, fate: str) -> np.ndarray:
    """Return each row's position among the classes of fit, or -1.

    ``fate`` ends the warning, and says what happens to the rows of any other label.
    """
    if classes is None:
        raise ValueError(
            "This model was fitted without y, so its rows would not match the labels. Fit it with "
            "y, or leave y out here too."
        )
    codes, given = encode_labels(y, n_rows)
    positions = positions_in(classes, given)
    if (positions < 0).all():
        raise ValueError(
            f"y holds {given[:10].tolist()}, and none of the labels that enough people had in "
            f"fit: {classes[:10].tolist()}. Spell them as in fit."
        )
    if (positions < 0).any():
        warn_data(
            f"Too few people, or none, had the labels {given[positions < 0][:10].tolist()} in "
            f"fit. Their {(positions[codes] < 0).sum():,} rows {fate}."
        )
    return positions[codes]


def check_not_visits(sample: pd.DataFrame, labels: np.ndarray, people: np.ndarray) -> None:
    """Refuse a table of visits in arms. One copula would spread an effect over all the visits."""
    name = visit_column(sample, people)
    if name is None or sample[name].nunique() > _MOST_VISITS:
        return
    columns = [labels, *(pd.factorize(column)[0] for _, column in sample.items())]
    if any(
        codes.max() < _MOST_ARMS and is_personal(codes.astype(float), people) for codes in columns
    ):
        raise ValueError(
            f"X is a table of visits, by {name!r}, of people in groups such as a trial's arms. "
            "Surrogate rows would show an effect where there is none, as at baseline. Use "
            f"CohortSynthesizer({name!r}), or drop {name!r} if time does not matter."
        )


def warn_of_false_findings(labels: np.ndarray, people: np.ndarray, pseudonyms: bool) -> None:
    """Warn where a recipient is likely to take rows for people."""
    concerns = [
        "The rows under a pseudonym are no more alike than any others." * pseudonyms,
        "The label is constant for a person, and the table has no people: its rows are "
        "independent, and a pseudonym gets rows of every label."
        * is_personal(labels.astype(float), people),
    ]
    if any(concerns):
        warn_result(
            f"{' '.join(filter(None, concerns))} So a test between people on this table will often "
            "find an effect that is not there. For such analyses, use CohortSynthesizer."
        )


def check_rows_per_person(value: Any, pseudonyms: Any) -> int | str:
    """Return the option of ``release``, with "auto" decided."""
    if not isinstance(pseudonyms, bool | np.bool_):
        raise ValueError(f"pseudonyms must be True or False, not {pseudonyms!r}.")
    if isinstance(value, str) and value in ("auto", "all", "equal"):
        return ("equal" if pseudonyms else "all") if value == "auto" else value
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise ValueError(
            f"rows_per_person must be 'auto', 'all', 'equal' or a positive integer, not {value!r}."
        )
    return int(value)
