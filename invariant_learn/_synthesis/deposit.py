"""The two files that are handed over: the table, and a sheet that describes it to its reader."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from .._audit.analysis import FALSE, LOST, NOT_COMPARED, SAME, conclusions
from .._audit.findings import DIFFERS, LEAK, MEASURED, Finding
from .._base.saving import atomic_write
from .._data.tables import is_text, is_time, unpacked
from .._version import __version__

# Where a spreadsheet's separator is a semicolon or a tab, a cell also starts inside our text.
_CELL_START = r"(?:^|(?<=[;\t\r\n]))"
_HARMLESS = r" *-(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)? *(?:$|[;\t\r\n])"  # -1.5, or a dash
# Importers trim spaces and quotes. An apostrophe is passed over so that no two texts become one.
_SIGN = r"""(?:[^\S\t\r\n]|["'\0\ufeff])*[-=+@\uff0d\uff1d\uff0b\uff20]"""
_FORMULA = re.compile(rf"{_CELL_START}(?!{_HARMLESS})(?={_SIGN})|^(?=[\t\r])")
TABLE, SHEET = "table.csv", "README.md"

_NO_PROOF = (
    "Nothing proves that this table is anonymous. It may show who took part, above all in a small "
    "study, and somebody who knows all the other participants can usually tell. Do not try to find "
    "that out, or link it to other data about people."
)
_DIFFERS = (
    "**But none of that as far as it rests on what the audit found to differ from the real table: "
    "{}.**"
)
_NOT_THE_SAME = (
    "**But the sender's own analysis did not come out the same on this table, and one like it may "
    "not either: see the audit below.**"
)
_ANALYSED = "The sender's own analysis was run on both tables. Its terms came out as follows."
_CONCLUSIONS = {
    FALSE: "this table shows an effect that the real one does not",
    LOST: "this table misses an effect that the real one shows",
    DIFFERS: "the intervals of the two tables do not overlap",
    SAME: "both tables lead to the same conclusion",
    NOT_COMPARED: "a table gave no estimate or no interval",
}
_ASK_THE_SENDER = "Ask the sender to check a result on the real data before you rely on it."
_NO_AUDIT = (
    "There are no verdicts of an audit here. An audit is made from the real data, so the guarantee "
    "would not cover them."
)
_AUDITED = (
    "This table was attacked, and compared with the real one, before it was saved. That an attack "
    "found nothing is no proof. The figures are made from the real data, and stay with the sender."
)
_MOST_CATEGORIES = 40  # that are listed for one column
_READING = (
    "The file is UTF-8, and only an empty cell is missing: "
    f'`pandas.read_csv("{TABLE}", keep_default_na=False, na_values="")`. Import the columns of '
    "text as text, or a code such as 007 becomes a number."
)
_APOSTROPHES = (
    "Text that a spreadsheet would take for a formula has an apostrophe before it, as in `'=1+1`. "
    "That is no part of the value."
)


def as_text(text: str) -> str:
    """Return text with an apostrophe before whatever would be read as a formula."""
    return _FORMULA.sub("'", text)


def write_csv(table: pd.DataFrame, path: Path) -> bool:
    """Write a table without its index, and say whether any text had to get an apostrophe."""
    headers = [str(name) for name in table.columns]
    safe = table.copy(deep=False)
    safe.columns = pd.Index([as_text(header) for header in headers])
    marked, is_ascii = list(safe.columns) != headers, "".join(headers).isascii()
    for i in [i for i, dtype in enumerate(table.dtypes) if dtype.kind not in "biufM"]:
        column = table.iloc[:, i]
        codes, texts = pd.factorize(column.astype(str).where(column.notna()))
        written = [as_text(text) for text in texts]
        marked, is_ascii = marked or written != list(texts), is_ascii and "".join(texts).isascii()
        safe.isetitem(i, np.array([*written, ""], dtype=object)[codes])
    # Excel reads UTF-8 only after a byte order mark, which some other readers trip over.
    encoding = "utf-8" if is_ascii else "utf-8-sig"
    safe.to_csv(path, index=False, encoding=encoding, lineterminator="\r\n")
    return marked


@dataclass(frozen=True)
class Description:
    """What the maker of a table tells its recipient. All of it is handed over, as it is.

    The sheet holds nothing else but what can be read from the released table. So with a
    ``guarantee``, nothing here may come from the real rows, unless the guarantee covers it.
    """

    method: str  # how the table was made, in a sentence or two
    synthetic: bool  # whether no row stands for a real one
    n_people: int | str | None  # the real people behind it: a number, words, or not told
    supports: tuple[str, ...] = ()  # the analyses that it is good for
    does_not_support: tuple[str, ...] = ()
    columns: dict[Any, str] = field(default_factory=dict)  # remarks, such as "the time"
    guarantee: str | None = None  # a proven bound, in words

    def __post_init__(self) -> None:
        if self.guarantee is not None and not isinstance(self.n_people, str | None):
            raise ValueError("No guarantee covers the exact number of people. Give it in words.")

    def with_suppressed(self, suppressed: dict[Any, str]) -> "Description":
        """Add to the columns' remarks what was left out of them."""
        remarks = {
            name: "; ".join(filter(None, [self.columns.get(name), suppressed.get(name)]))
            for name in self.columns | suppressed
        }
        return replace(self, columns=remarks)

    def after_edits(self) -> "Description":
        """Return what can still be said when somebody has changed the table."""
        method = (
            "This table was edited after it was made, so nothing is promised of its privacy or "
            "its use. Ask its sender what was changed. It may hold real data now. "
            f"Before the edit: {self.method}"
        )
        return Description(method, False, self.n_people, (), self.does_not_support, self.columns)


UNDESCRIBED = Description(
    "This table was generated by a model of a real one. Ask its sender how.", False, None
)


def check_writable(table: pd.DataFrame, folder: Path, overwrite: bool) -> None:
    """Refuse to lose an index or an earlier deposit."""
    if named := [name for name in table.index.names if name is not None]:
        raise ValueError(
            f"The table's index {named} would be lost. Make it a column with reset_index(), or "
            "leave it out with reset_index(drop=True)."
        )
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. Name a folder for the table and its sheet.")
    if not overwrite and (there := [n for n in (TABLE, SHEET) if (folder / n).exists()]):
        raise FileExistsError(f"{folder} already holds {there}. Pass overwrite=True to replace.")


def write(
    table: pd.DataFrame,
    description: Description,
    findings: Sequence[Finding],
    accepted: Sequence[str],
    folder: Path,
    estimates: pd.DataFrame | None = None,
) -> Path:
    """Write both files, or neither. ``findings`` and ``estimates`` are the audit's, if any."""
    audit = _verdicts(findings, accepted)
    differs = [_code(f.test) for f in findings if f.verdict == DIFFERS]
    caveats = [_DIFFERS.format(", ".join(differs))] * bool(differs)
    if estimates is not None:
        audit = _paragraphs(audit, _ANALYSED, _conclusions(estimates))
        caveats += [_NOT_THE_SAME] * any(conclusions(estimates).isin([FALSE, LOST, DIFFERS]))
    if description.supports:
        description = replace(description, supports=(*description.supports, *caveats))
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_write(folder / SHEET) as sheet, atomic_write(folder / TABLE) as rows:
        marked = write_csv(table, rows)
        sheet.write_text(_sheet(table, description, audit, marked), encoding="utf-8")
    return folder


def _sheet(table: pd.DataFrame, about: Description, audit: str, marked: bool) -> str:
    """Return the sheet as Markdown. ``marked`` says that some text was given an apostrophe."""
    people = f"{about.n_people:,}" if isinstance(about.n_people, int) else about.n_people
    opening = [
        "**This table is synthetic. No row is a measurement of a real person.**" * about.synthetic,
        about.method,
        f"It was made from the data of {people} real people." * (people is not None),
        f"`{TABLE}` has {len(table):,} rows and {table.shape[1]:,} columns.",
    ]
    sections = {
        "What it supports": _bullets(about.supports),
        "What it does not support": _bullets(about.does_not_support),
        "Privacy": _paragraphs(about.guarantee or _NO_PROOF, _ASK_THE_SENDER),
        "The audit": audit,
        "Columns": _columns(table, about.columns),
        "Reading it": _paragraphs(_READING, _APOSTROPHES * marked),
    }
    parts = [
        "# A synthetic table" if about.synthetic else "# A released table",
        _paragraphs(*opening),
        *(f"## {title}\n\n{text}" for title, text in sections.items() if text),
        f"Written by invariant_learn {__version__}.",
    ]
    return "\n\n".join(parts) + "\n"


def _verdicts(findings: Sequence[Finding], accepted: Sequence[str]) -> str:
    if not findings:
        return _NO_AUDIT
    tests: dict[str, list[str]] = {}
    for finding in sorted(findings, key=lambda finding: finding.verdict != LEAK):
        if finding.verdict != MEASURED:
            tests.setdefault(finding.verdict, []).append(_code(finding.test))
    lines = tuple(f'Verdict "{verdict}": {", ".join(names)}.' for verdict, names in tests.items())
    despite = f"**The sender accepted these findings: {', '.join(map(_code, accepted))}.**"
    return _paragraphs(_AUDITED, despite * bool(accepted), _bullets(lines))


def _conclusions(estimates: pd.DataFrame) -> str:
    """List the terms by verdict. One that only the real table has may name a suppressed value."""
    verdicts, lines = conclusions(estimates), []
    for verdict, meaning in _CONCLUSIONS.items():
        if len(terms := estimates[verdicts == verdict]):
            names = [_code(term) for term in terms["released"].dropna().index]
            names += ["terms that are not named here"] * (len(names) < len(terms))
            lines.append(f'Verdict "{verdict}" ({meaning}): {", ".join(names)}.')
    return _bullets(tuple(lines))


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _bullets(lines: tuple[str, ...]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _columns(table: pd.DataFrame, remarks: dict[Any, str]) -> str:
    """Return the codebook. But for the remarks, all of it is read from the released table."""
    lines = []
    for name, column in table.items():
        column = unpacked(column)
        share = column.isna().mean()
        missing = "none missing" if not share else f"{max(share, 0.001):.1%} missing"
        about = [_kind(column), _values(column.dropna()), missing, remarks.get(name)]
        lines.append(f"{_code(as_text(str(name)))}: {'; '.join(filter(None, about))}")
    return _bullets(tuple(lines))


def _values(column: pd.Series) -> str:
    """Return a column's categories, or its range."""
    if column.empty:
        return ""
    if is_text(column) or infer_dtype(column) == "boolean":
        names = sorted(set(map(str, column.astype(str).unique())))
        if len(names) > _MOST_CATEGORIES:
            return f"{len(names):,} different values"
        return "one of " + ", ".join(_code(as_text(name)) for name in names)
    low, high = (
        f"{end:.6g}" if isinstance(end, float | np.floating) else end
        for end in (column.min(), column.max())
    )
    return f"from {low} to {high}"


def _kind(column: pd.Series) -> str:
    held = infer_dtype(column, skipna=True)
    if column.isna().all():
        return "empty"
    if is_time(column):
        return "durations" if held.startswith("timedelta") else "dates or times"
    if is_text(column):
        return "text"
    return {"boolean": "True or False", "integer": "whole numbers"}.get(held, "numbers")


def _code(text: str) -> str:
    """Return Markdown that shows any text as it is, on one line."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"
