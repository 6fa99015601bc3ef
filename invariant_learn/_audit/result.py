"""The result of an audit, for a terminal, a notebook, a DataFrame or a page."""

import os
import textwrap
from dataclasses import KW_ONLY, asdict, dataclass, field
from hashlib import sha256
from typing import Any, ClassVar

import pandas as pd

from .._base.files import atomic_write
from .._base.saving import Saved
from . import wording
from .findings import LEAK, NOT_TESTED, Finding
from .page import render
from .study import frame_of


@dataclass(frozen=True, repr=False, eq=False)
class ReleaseAudit(Saved):
    """What `audit_release` found. It holds no real row and no person's name.

    Attributes
    ----------
    findings : tuple of Finding
    n_rows, n_released, n_people : int
        The numbers of real rows, released rows and real people.
    guarantees : tuple of str
        What the maker of the table says holds by construction. An audit proves none of it.
    notes : tuple of str
        What was assumed or sampled.
    synthetic : bool or None
        Whether the table's maker says that its rows are invented.
    bound : (float, float) or None
        With differential privacy, the best AUC that any attacker of membership can reach, and the
        most that one can find at 1% false alarms.
    estimates : DataFrame or None
        Your own analysis of the real and of the released table, with its intervals, and whether
        each term's ``finding`` is the "same", "lost" or "false".
    settings : dict of str
    checksum, date, version : str
        Of the table, the audit and this package. Empty in an audit from an early release.
    """

    findings: tuple[Finding, ...]
    n_rows: int
    n_released: int
    n_people: int
    guarantees: tuple[str, ...]
    notes: tuple[str, ...]
    _pictures: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    synthetic: bool | None = None
    bound: tuple[float, float] | None = None
    estimates: pd.DataFrame | None = None
    settings: dict[str, str] = field(default_factory=dict)
    checksum: str = ""
    date: str = ""
    version: str = ""

    _optional: ClassVar = (
        "synthetic",
        "bound",
        "estimates",
        "settings",
        "checksum",
        "date",
        "version",
    )
    _saved: ClassVar = dict.fromkeys(
        [
            "findings",
            "n_rows",
            "n_released",
            "n_people",
            "guarantees",
            "notes",
            "_pictures",
            *_optional,
        ],
        Any,
    )

    def _opened(self, version: int) -> None:
        vars(self).setdefault("settings", {})

    def covers(self, table: Any) -> bool:
        """Say whether this is the audited table: the same values, types, headers and index."""
        return self.checksum == checksum(frame_of(table, "table"))

    @property
    def leaks(self) -> tuple[Finding, ...]:
        """The attacks that succeeded. That there are none says nothing of those `not_tested`."""
        return tuple(finding for finding in self.findings if finding.verdict == LEAK)

    @property
    def not_tested(self) -> tuple[Finding, ...]:
        """The measurements that could not be made, each with the reason as its note."""
        return tuple(finding for finding in self.findings if finding.verdict == NOT_TESTED)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each `Finding`."""
        return pd.DataFrame([asdict(finding) for finding in self.findings])

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str | None:
        """Write one self-contained page with no scripts, or return it if there is no path."""
        text = render(self._contents())
        if path is None:
            return text
        with atomic_write(path) as draft:
            draft.write_text(text, encoding="utf-8")
        return None

    def _contents(self) -> wording.Contents:
        settings = ", ".join(f"{name}={value}" for name, value in self.settings.items())
        record = {"Date": self.date, "Version": self.version, "Settings": settings}
        return wording.Contents(
            self.findings,
            self.n_rows,
            self.n_released,
            self.n_people,
            self.guarantees,
            self.notes,
            self._pictures,
            self.synthetic,
            self.bound,
            self.estimates,
            record | {"Checksum of the table": self.checksum},
        )

    def __repr__(self) -> str:
        def bullets(lines: Any) -> str:
            return "\n".join(textwrap.fill(f"- {s}", 100, subsequent_indent="  ") for s in lines)

        contents = self._contents()
        made = [f for f in self.findings if f.verdict != NOT_TESTED]
        rows = [wording.figures(f) | {"verdict": f.verdict} for f in made]
        parts = [
            f"{wording.headline(contents)[1]}\n{contents.sizes}",
            *(f"{a.question} {a.short}\n{bullets(a.reasons)}" for a in wording.answers(contents)),
            pd.DataFrame(rows, [f.test for f in made]).to_string(),
            *([] if self.estimates is None else [f"Your analysis:\n{self.estimates.to_string()}"]),
        ]
        for title, lines in (
            ("Guaranteed", self.guarantees),
            ("Why some tests were not made", dict.fromkeys(f.note for f in self.not_tested)),
            ("Notes", self.notes),
        ):
            parts += [f"{title}:\n{bullets(lines)}"] if lines else []
        return "\n\n".join(parts)


def checksum(table: pd.DataFrame) -> str:
    """Return a hash of a table's values, headers and index."""
    headers = [repr(name) for name in table.columns.tolist()]
    columns = [_digest(column) for _, column in table.items()]
    index = f"{list(table.index.names)} {list(table.columns.names)} {_digest(table.index)}"
    # Saved audits hold the hash of exactly this text.
    text = f"Fingerprint({headers=}, {columns=}, {index=}, n_rows={len(table)})"
    return sha256(text.encode()).hexdigest()


def _digest(values: pd.Series | pd.Index) -> str:
    """Hash values in their order."""
    if values.dtype == object:  # it may hold anything, and pandas hashes only some of that
        values = values.map(repr)
    hashes = pd.util.hash_pandas_object(values, index=False).to_numpy()
    return sha256(hashes.tobytes()).hexdigest()
