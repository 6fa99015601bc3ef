"""A table to hand over, with its audit, which is not to be handed over."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from .._audit.findings import LEAK, untested
from .._audit.result import ReleaseAudit, checksum
from .._base.saving import FORMAT, Saved
from .._warnings import warn_privacy
from .deposit import UNDESCRIBED, Description, write

_NOTICE = "Not for sharing: its audit is made from the real data. Hand over what .save() writes"
_EDITED = "The table was edited after it was made, so no guarantee holds."
_NOT_COVERED = "This audit does not cover the edit. Audit the new table with audit_release."


class Release(Saved):
    """What a model's ``release`` returns. Hand over what `save` writes, and never this object.

    It holds the real rows, and its pickle holds the audit, which is made from them.

    Attributes
    ----------
    table : DataFrame
        The released rows, with a fresh index.
    audit : invariant_learn.metrics.ReleaseAudit
        Made when first asked for, from the real rows that ``release`` was given: leave those as
        they are. It is about the table as it is now. After any edit it warns, is made again, and
        gives no guarantee. In a pickle the real rows are gone, and nothing then counts as tested.
    """

    _saved: ClassVar = {
        "_notice": str,  # for whoever opens the pickle, or looks at its bytes
        "table": Any,
        "_description": Description,
        "_checksum": str,  # of the table as it was made
        "_audit": Any,
    }
    _renamed: ClassVar = {"_as_made": None, "_as_audited": None}
    _added: ClassVar = {"_checksum": ""}
    # Takes the table and whether it was edited. It holds the real rows, so a pickle has none.
    _make_audit: Callable[[pd.DataFrame, bool], ReleaseAudit] | None = None

    def __init__(
        self,
        table: pd.DataFrame,
        make_audit: Callable[[pd.DataFrame, bool], ReleaseAudit],
        *,
        description: Description = UNDESCRIBED,
    ) -> None:
        self.table, self._description, self._make_audit = table, description, make_audit
        self._checksum = checksum(table)
        self._audit: ReleaseAudit | None = None

    @property
    def audit(self) -> ReleaseAudit:
        if self._is_edited():
            warn_privacy(_EDITED)
        return self._current_audit()

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write all that is to be handed over: ``table.csv``, and ``README.md`` for its reader.

        The sheet says whether the table is synthetic, its columns, how many real people are behind
        it, and which analyses it supports. The audit is left out, since it is made from the real
        data. Text that a spreadsheet would run as a formula gets an apostrophe before it.

        Parameters
        ----------
        folder : str or path
            It is made if need be.
        overwrite : bool, default=False
            Replace those two files if they are there. No other file is ever touched.

        Returns
        -------
        Path
            The folder.
        """
        if edited := self._is_edited():
            warn_privacy(
                f"{_EDITED} The sheet says so, and promises nothing. To keep the promises, change "
                "the real table instead, and make the release again."
            )
        elif self._audit is not None and (leaks := [f.test for f in self._audit.leaks]):
            warn_privacy(f"The audit found leaks, {leaks}. Read it before you hand this over.")
        description = self._description.after_edits() if edited else self._description
        return write(self.table, description, Path(folder).expanduser(), overwrite)

    def _is_edited(self) -> bool:
        if not isinstance(self.table, pd.DataFrame):
            kind = type(self.table).__name__
            raise TypeError(f"A release's table must be a DataFrame, not {kind}.")
        return checksum(self.table) != self._checksum

    def _current_audit(self) -> ReleaseAudit:
        """Return the audit of the table as it is now, and make it if need be."""
        edited = self._is_edited()
        if self._audit is not None and self._audit.covers(self.table):
            return self._audit
        if self._make_audit is not None:
            audit = self._make_audit(self.table, edited)
            self._audit = _without_promises(audit) if edited else audit
            return self._audit
        assert self._audit is not None  # a pickle has one
        findings = tuple(
            finding
            if finding.verdict == LEAK
            else untested(finding.test, _NOT_COVERED, finding.section)
            for finding in self._audit.findings
        )
        stale = replace(self._audit, findings=findings, notes=(), n_released=len(self.table))
        return _without_promises(stale)

    def __getstate__(self) -> dict[str, Any]:
        if self._description.guarantee is not None:
            warn_privacy(f"A pickled Release does not have the table's guarantee. {_NOTICE}.")
        self._current_audit()
        self._notice = _NOTICE
        state = super().__getstate__()
        state["extras"].pop("_make_audit", None)
        return state

    def _opened(self, version: int) -> None:
        # In format 3, only the audit of a table that had no edits calls it synthetic.
        if version == 3 and self._audit is not None and self._audit.synthetic:
            self._checksum = self._audit.checksum

    @classmethod
    def _migrated(cls, state: dict[str, Any]) -> dict[str, Any]:
        """Format 2 kept the table's first rows as they were made, and the audit counted all."""
        extras = dict(state.get("attributes", state))
        table, first_rows, audit = (extras.pop(name) for name in ("table", "_as_made", "_audit"))
        intact = table.head(len(first_rows)).equals(first_rows) and len(table) == audit.n_released
        intact = intact and table.index.equals(pd.RangeIndex(len(table)))
        as_made = checksum(table) if intact else ""
        attributes = {
            "_notice": _NOTICE,
            "table": table,
            "_description": vars(replace(UNDESCRIBED, n_people=audit.n_people)),
            "_checksum": as_made,
            "_audit": replace(audit, checksum=as_made),
        }
        return {"format": FORMAT, "parameters": {}, "attributes": attributes, "extras": extras}

    def __repr__(self) -> str:
        n_rows, n_columns = self.table.shape
        size = f"<Release of {n_rows:,} rows and {n_columns:,} columns: see .table and .audit>"
        return size if self._make_audit is not None else f"{size} {_NOTICE}."


def _without_promises(audit: ReleaseAudit) -> ReleaseAudit:
    """Return the audit of an edited table: what its maker said no longer holds."""
    notes = _EDITED, *audit.notes
    return replace(audit, notes=notes, guarantees=(), synthetic=None, bound=None)
