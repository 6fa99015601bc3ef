"""Decide which values of a column have enough people behind them to be released."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..._base.saving import plain
from ..._data.categories import mostly, spelled_numbers
from ..._data.kinds import NANOSECONDS, Boolean, Category, ColumnType, Number, Time, describe
from ..._data.people import count_people, is_personal, reach
from ..._data.tables import category_names, is_text, refuse_infinity

WARNINGS = {
    "id": (
        "Columns {names} look like identifiers, and are released blank: as missing, or as one "
        "number that nobody has. Drop them. If one holds dates or numbers as text, convert it "
        "with pd.to_datetime or pd.to_numeric."
    ),
    "personal": (
        "Columns {names} are constant for a person, so they describe the person and not the row. "
        "Each released row gets a fresh draw, which matches its person's value only by chance. "
        "Drop them unless the recipient needs their overall distribution."
    ),
    "spelled": (
        "Columns {names} are text but mostly hold numbers. Read as categories, they lose their "
        "order and their rarer values. Convert them with pd.to_numeric(column, errors='coerce')."
    ),
    "thin": (
        "Columns {names} are released with much of their content left out, because fewer than "
        "{least} people are behind it. Group their values more coarsely, or drop them."
    ),
}
_ID_NAME = re.compile(r"(^|[\W_])(id|ID|Id)$|[a-z](Id|ID)$|^index$|^Unnamed: 0$")
_ADDRESS = re.compile(r"[^@\s]{1,64}@[\w.-]{1,255}\.[A-Za-z]{2,24}")
_FEW_LEVELS = 32
_EARLIEST_TIME = 10**8  # rising numbers beyond this are more likely seconds since 1970


@dataclass
class Column:
    """What may be released of one column."""

    kind: ColumnType
    limits: tuple[float, float] | None = None  # None if no value may be released
    levels: np.ndarray | None = None  # the only numbers that it takes, if they are few
    has_gaps: bool = False
    about_row: bool = False  # False for what describes the person, or is an identifier

    @property
    def whole(self) -> bool:
        """Whether its floats are whole numbers."""
        return not isinstance(self.kind, Number) or self.kind.whole

    @staticmethod
    def upgraded(saved: dict[str, Any], version: int) -> dict[str, Any]:
        """Format 2 held the fields of every kind in one dict."""
        name, dtype = saved["kind"], saved["dtype"]
        kind: ColumnType = (Boolean if name == "boolean" else Number)(
            dtype, saved["whole"], saved["origin"]
        )
        if name == "text":
            kind = Category(dtype, saved["values"], saved["names"], saved["ordered"])
        elif "step" in saved:
            inside = ", ".join(filter(None, [saved["unit"], saved["zone"]]))
            clock = f"{'timedelta64' if name == 'duration' else 'datetime64'}[{inside}]"
            kind = Time(
                dtype, clock, name == "date", saved["step"] * NANOSECONDS[saved["unit"]], True
            )
        kept = {key: saved[key] for key in ("limits", "levels", "has_gaps", "about_row")}
        return kept | {"kind": plain(ColumnType, kind)}


def screen(values: pd.Series, people: np.ndarray, least: int) -> tuple[Column, str | None]:
    """Return what may be released of a column, and the key of the warning that it deserves."""
    column, problem = (_text if is_text(values) else _quantity)(values, people, least)
    if column.limits is not None and problem != "id":
        column.has_gaps, column.about_row = values.hasnans, problem != "personal"
    return column, problem


def _text(values: pd.Series, people: np.ndarray, least: int) -> tuple[Column, str | None]:
    present = np.asarray(values.notna())
    codes, names = pd.factorize(category_names(values))
    codes[~present] = -1
    behind = count_people(codes, people, len(names))
    # Whatever the groups say, an address is somebody's.
    addresses = np.mean([bool(_ADDRESS.fullmatch(name)) for name in names[:100]]) > 0.5
    kept = np.flatnonzero((behind >= least) & ~addresses)
    limits = (0, len(kept) - 1) if len(kept) else None
    column = Column(Category.of(values[np.isin(codes, kept)]), limits)
    if not present.any():
        return column, None
    if addresses or (not len(kept) and np.mean(behind[codes[present]] == 1) > 0.5):
        return column, "id"
    if is_personal(np.where(present, codes, np.nan), people):
        return column, "personal"
    spelled = ~np.isnan(spelled_numbers(names[behind > 0]))
    if len(spelled) > _FEW_LEVELS and mostly(spelled, 0.5):
        return column, "spelled"
    return column, "thin" if np.mean(behind[codes[present]] < least) > 0.2 else None


def _quantity(values: pd.Series, people: np.ndarray, least: int) -> tuple[Column, str | None]:
    kind = describe(values)
    column, floats = Column(kind), kind.encode(values)
    refuse_infinity(floats[:, None], [values.name])
    codes, distinct = pd.factorize(floats, sort=True)
    behind = count_people(codes, people, len(distinct))
    if type(kind) is Number and kind.whole and _is_id(values, distinct, behind):
        blank = _nobodys(distinct + kind.origin, values.dtype)
        return Column(replace(kind, origin=0), (blank, blank)), "id"
    limits, shared = reach(floats, people, least), behind >= least
    few = len(distinct) <= _FEW_LEVELS and shared.any() and shared[codes[codes >= 0]].mean() > 0.9
    if few or (isinstance(kind, Boolean) and limits):
        column.levels = levels = distinct[shared] if shared.any() else np.zeros(1)
        limits = float(levels[0]), float(levels[-1])
    elif limits and column.whole:
        limits = _whole_limits(*limits, distinct[~shared])
    column.limits = limits
    if is_personal(floats, people):
        return column, "personal"
    lost = len(distinct) > 0 if limits is None else limits[0] == limits[1] and len(distinct) > 1
    return column, "thin" if lost else None


def _is_id(values: pd.Series, distinct: np.ndarray, behind: np.ndarray) -> bool:
    """Say whether whole numbers number the rows, the sessions or the people."""
    if len(distinct) < 3 or np.mean(behind == 1) < 0.98:
        return False
    counting = values.is_monotonic_increasing and distinct[-1] < _EARLIEST_TIME  # even if sampled
    return bool(_ID_NAME.search(str(values.name)) or counting or np.median(np.diff(distinct)) == 1)


def _nobodys(taken: np.ndarray, dtype: Any) -> float:
    """Return a small whole number that is not taken, if the dtype has room for one."""
    candidates = [0.0, 255.0] if dtype.kind == "u" else [0.0, -1.0]
    return next((number for number in candidates if number not in taken), 0.0)


def _whole_limits(low: float, high: float, rare: np.ndarray) -> tuple[float, float]:
    """Move the limits inwards to whole numbers, and a little further to avoid a rare value."""
    if abs(low) > 2**53 or abs(high) > 2**53:  # a float may have rounded past the dtype's end
        return float(np.nextafter(low, high)), float(np.nextafter(high, low))
    if np.ceil(low) > np.floor(high):
        near = np.rint(low) + np.array([0, 1, -1, 2, -2])
        near = near[(near >= rare.min(initial=near[0])) & (near <= rare.max(initial=near[0]))]
        return (float(near[np.isin(near, rare).argmin()]),) * 2
    steps = np.arange(min(50, (np.floor(high) - np.ceil(low)) // 4 + 1))
    lows, highs = np.ceil(low) + steps, np.floor(high) - steps
    return float(lows[np.isin(lows, rare).argmin()]), float(highs[np.isin(highs, rare).argmin()])
