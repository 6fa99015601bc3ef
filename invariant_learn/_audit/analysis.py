"""The user's own analysis of the real and of the released table, with intervals."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from .._data.tables import unused
from .._data.targets import as_columns
from .._warnings import warn_result
from .findings import DIFFERS
from .panels import released_people
from .study import Study, frame_of, split_off

Analysis = Callable[[pd.DataFrame], Any]

SAME, LOST, FALSE, NOT_COMPARED = "same", "lost", "false", "not compared"
_PARTS = ["estimate", "low", "high"]
_HALVES, _FEWEST_HALVES = 50, 40
_RETURNS = (
    "analysis must return a number, a dict or Series of numbers, a fitted statsmodels result, or "
    "(estimate, low, high) in place of a number or as the three columns of a DataFrame."
)


def check_analysis(analysis: Any) -> None:
    if analysis is not None and not callable(analysis):
        raise TypeError(f"analysis must be a function of one DataFrame. {_RETURNS}")


def as_analysed(
    study: Study, real: Any, labels: tuple[Any, Any], groups: tuple[Any, Any]
) -> list[tuple[pd.DataFrame, np.ndarray]]:
    """Return both tables with the same names for their label and people, and the rows' people.

    ``labels`` and ``groups`` are the arguments for the real and the released table. People are
    numbered, so that no estimate is named after one. Rows that have none count as independent.
    """
    y = split_off(frame_of(real, "real"), labels[0], "y")[1]
    if y is not None:
        y = as_columns(y, "y", len(study.real))
        y = y if y.shape[1] > 1 else y.set_axis([_name(labels, "y", study)], axis=1)
        y = y.set_axis(study.real.labels).loc[lambda rows: ~rows.index.duplicated()]
    sides = (
        (study.real, study.withheld, y is not None, study.real.people),
        (study.released, study.added, study.labelled, released_people(study)),
    )
    tables = []
    for rows, others, labelled, people in sides:
        parts = [rows.table, others, *([y.reindex(rows.labels)] if labelled else [])]
        table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        if people is not None:
            table[_name(groups, "person", study)] = people
        tables.append((table, np.arange(len(table)) if people is None else pd.factorize(people)[0]))
    return tables


def _name(given: tuple[Any, Any], default: str, study: Study) -> Any:
    names = [one if isinstance(one, str) else getattr(one, "name", None) for one in given[::-1]]
    return unused(next(filter(None, names), default), study.real.table.columns)


def compare_estimates(
    analysis: Analysis,
    real: tuple[pd.DataFrame, np.ndarray],
    released: tuple[pd.DataFrame, np.ndarray],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return both tables' estimates and intervals. Each table comes with its rows' people."""
    try:
        of_real = _with_intervals(analysis, *real, rng)
    except (KeyError, AttributeError) as error:
        raise ValueError(
            f"The analysis failed on the real table: {error!r}. It gets people and labels under "
            "their names in the released table, by default 'person' and 'y', and not under that "
            f"of group_column. Its columns are {real[0].columns[:30].tolist()}."
        ) from error
    try:
        of_released = _with_intervals(analysis, *released, rng).reindex(of_real.index)
    except Exception as error:  # the user's code: that it fails is a result, and the audit goes on
        warn_result(f"The analysis ran on the real table, but not on the released one: {error!r}")
        of_released = of_real * np.nan
    names = [f"{side}{end}" for side in ("real", "released") for end in ("", "_low", "_high")]
    estimates = pd.concat([of_real, of_released], axis=1).set_axis(names, axis=1)
    return estimates.assign(finding=conclusions(estimates))


def conclusions(estimates: pd.DataFrame) -> pd.Series:
    """Say for each term whether the release shows the same as the real table, by their intervals.

    An interval without 0 is a finding. It is "lost" if only the real table has it, and "false" if
    only the release does, or the two point in opposite directions. If both have it, but the
    intervals do not overlap, it "differs".
    """
    real, released = (
        (estimates[f"{side}_low"] > 0).astype(int) - (estimates[f"{side}_high"] < 0)
        for side in ("real", "released")
    )
    unknown = (
        estimates[["real_low", "real_high", "released_low", "released_high"]].isna().any(axis=1)
    )
    apart = estimates.eval("real_low > released_high or released_low > real_high")
    verdicts = np.select(
        [unknown, (real == released) & apart, real == released, released == 0],
        [NOT_COMPARED, DIFFERS, SAME, LOST],
        FALSE,
    )
    return pd.Series(verdicts, estimates.index, dtype=object)


def _with_intervals(
    analysis: Analysis, table: pd.DataFrame, people: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Add the intervals that the analysis does not give, from random halves of the people.

    A half's estimate varies about the whole's as the whole's does about the truth. Unlike a
    bootstrap, this puts nobody in a table twice, which would mislead a model that holds people out.
    """
    estimates = _read(analysis(table.copy()))
    n_people, open_ = people.max() + 1, estimates["low"].isna() & estimates["high"].isna()
    if not open_.any() or n_people < 2:
        return estimates
    size, halves = n_people // 2, np.full((_HALVES, len(estimates)), np.nan)
    for half in halves:
        part = table[(rng.permutation(n_people) < size)[people]].reset_index(drop=True)
        with suppress(Exception):  # a half may lack a rare category
            half[:] = _read(analysis(part))["estimate"].reindex(estimates.index)
    squares = pd.DataFrame(
        (halves - estimates["estimate"].to_numpy()) ** 2, columns=estimates.index
    )
    variance = squares.mean().where(squares.count() >= _FEWEST_HALVES) * size / (n_people - size)
    margin = np.sqrt(variance) * stdtrit(1 / (1 / _HALVES + 1 / (n_people - 1)), 0.975)
    estimates.loc[open_, "low"] = estimates["estimate"] - margin
    estimates.loc[open_, "high"] = estimates["estimate"] + margin
    return estimates


def _read(result: Any) -> pd.DataFrame:
    """Return whatever an analysis gave as rows of an estimate and its limits, which may be NaN."""
    if hasattr(result, "params") and hasattr(result, "conf_int"):
        values = np.column_stack([result.params, result.conf_int()])
        result = pd.DataFrame(values, index=pd.Series(result.params).index)
    if isinstance(result, pd.DataFrame):
        named = list(zip(result.index, result.to_numpy(), strict=True))
    elif isinstance(result, Mapping | pd.Series):
        named = list(result.items())
    elif isinstance(result, list) or (isinstance(result, np.ndarray) and result.ndim):
        named = list(enumerate(result))
    else:
        named = [("estimate", result)]
    estimates = pd.DataFrame(np.nan, [str(name) for name, _ in named], _PARTS)
    if estimates.empty or estimates.index.has_duplicates:
        raise ValueError(f"{_RETURNS} It gave no estimate, or two of one name.")
    for i, (_, value) in enumerate(named):
        row = np.ravel(value)
        if len(row) not in (1, 3) or not all(isinstance(v, Real | np.bool_) for v in row):
            raise ValueError(f"{_RETURNS} It gave {type(result).__name__} with other contents.")
        if len(row) == 3 and (row[0] < row[1] or row[0] > row[2]):
            raise ValueError(f"{_RETURNS} An estimate lay outside its own interval.")
        estimates.iloc[i, : len(row)] = row.astype(float)
    return estimates
