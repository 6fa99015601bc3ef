"""Notice any edit of a table, without keeping a copy of it."""

from dataclasses import dataclass
from hashlib import sha256

import pandas as pd


def _digest(values: pd.Series | pd.Index) -> str:
    """Hash values in their order."""
    if values.dtype == object:  # it may hold anything, and pandas hashes only some of that
        values = values.map(repr)
    hashes = pd.util.hash_pandas_object(values, index=False).to_numpy()
    return sha256(hashes.tobytes()).hexdigest()


@dataclass(frozen=True)
class Fingerprint:
    """A hash of each column of a table and of its index, with all the names that it carries."""

    headers: list[str]
    columns: list[str]
    index: str
    n_rows: int

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Fingerprint":
        if not isinstance(table, pd.DataFrame):
            raise TypeError(f"A release's table must be a DataFrame, not {type(table).__name__}.")
        return cls(
            [repr(name) for name in table.columns.tolist()],
            [_digest(column) for _, column in table.items()],
            f"{list(table.index.names)} {list(table.columns.names)} {_digest(table.index)}",
            len(table),
        )

    def edits(self, now: "Fingerprint") -> str:
        """Say in a sentence what was done to the table, or return no text if nothing was."""
        if now == self:
            return ""
        before = set(zip(self.headers, self.columns, strict=True))
        after = zip(now.headers, now.columns, strict=True)
        changed = [header for header, digest in after if (header, digest) not in before]
        dropped = [header for header in self.headers if header not in now.headers]
        if now.n_rows != self.n_rows:
            what = f"Its {self.n_rows:,} rows became {now.n_rows:,}"
        elif changed:
            what = f"The columns [{', '.join(changed[:10])}] were added, changed or reordered"
        elif dropped:
            what = f"The columns [{', '.join(dropped[:10])}] were dropped"
        else:
            what = "The index or the headers were changed"
        return f"{what} after the table was made."
