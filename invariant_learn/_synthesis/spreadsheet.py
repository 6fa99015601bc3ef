"""Write a CSV file in which a spreadsheet finds no formula."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

# Where a spreadsheet's separator is a semicolon or a tab, a cell also starts inside our text.
_CELL_START = r"(?:^|(?<=[;\t\r\n]))"
_HARMLESS = r" *-(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)? *(?:$|[;\t\r\n])"  # -1.5, or a dash
# Importers trim spaces and quotes. An apostrophe is passed over so that no two texts become one.
_SIGN = r"""(?:[^\S\t\r\n]|["'\0\ufeff])*[-=+@\uff0d\uff1d\uff0b\uff20]"""
_FORMULA = re.compile(rf"{_CELL_START}(?!{_HARMLESS})(?={_SIGN})|^(?=[\t\r])")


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
