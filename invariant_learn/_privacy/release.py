"""A table to hand over, with its audit, which is not to be handed over."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from .._base.saving import FORMAT, Saved
from .._base.warnings import warn_privacy
from . import deposit
from .audit.findings import NOT_TESTED, untested
from .audit.result import ReleaseAudit
from .deposit import Description
from .edits import Fingerprint

_NOTICE = "Not for sharing: its audit is made from the real data. Hand over what .save() writes"
_AUDIT_IT = "Audit the new table with audit_release."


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
        "_as_made": Fingerprint,
        "_as_audited": Fingerprint,
        "_audit": Any,
    }
    _make_audit: Callable[[], ReleaseAudit] | None = None
    _audit_edited: Callable[[pd.DataFrame], ReleaseAudit] | None = None

    def __init__(
        self,
        table: pd.DataFrame,
        make_audit: Callable[[], ReleaseAudit],
        *,
        description: Description = deposit.UNDESCRIBED,
        audit_edited: Callable[[pd.DataFrame], ReleaseAudit] | None = None,
    ) -> None:
        self.table, self._description = table, description
        self._make_audit, self._audit_edited = make_audit, audit_edited
        self._as_made = self._as_audited = Fingerprint.of(table)
        self._audit: ReleaseAudit | None = None

    @property
    def audit(self) -> ReleaseAudit:
        now = Fingerprint.of(self.table)
        audit = self._audit_of(now)
        if now != self._as_made:
            warn_privacy(audit.notes[0])
        return audit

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
        edits = self._as_made.edits(Fingerprint.of(self.table))
        if edits:
            warn_privacy(
                f"{edits} So the sheet says that the table was edited, and promises nothing. To "
                "keep the promises, change the real table instead, and make the release again."
            )
        elif self._audit is not None and (leaks := [f.test for f in self._audit.leaks]):
            warn_privacy(f"The audit found leaks, {leaks}. Read it before you hand this over.")
        description = self._description.after_edits() if edits else self._description
        return deposit.write(self.table, description, Path(folder).expanduser(), overwrite)

    def _audit_of(self, now: Fingerprint) -> ReleaseAudit:
        if self._audit is not None and now == self._as_audited:
            return self._audit
        if now == self._as_made and self._make_audit is not None:
            audit = self._make_audit()
        else:
            audit = self._audit_after(self._as_made.edits(now) or "The table was edited.")
        self._audit, self._as_audited = audit, now
        return audit

    def _audit_after(self, edits: str) -> ReleaseAudit:
        """Return the audit of an edited table. A known leak stays, unless it is tested again."""
        audit, cause = None, ""
        if self._audit_edited is not None:
            try:
                audit = self._audit_edited(self.table)
            except (TypeError, ValueError) as error:  # it may quote the data: not for the page
                warn_privacy(f"The edited table could not be audited. {error}")
        if audit is None:
            audit, cause = self._audit or self._first_audit(), "This audit does not cover that."
            findings = [untested(f.test, cause, f.section) for f in audit.findings]
            audit = replace(audit, findings=tuple(findings), notes=(), n_released=len(self.table))
        known = {f.test: f for f in (self._audit.leaks if self._audit else ())}
        findings = [known.get(f.test, f) if f.verdict == NOT_TESTED else f for f in audit.findings]
        note = (
            f"{edits} {cause} {_AUDIT_IT}"
            if cause
            else f"{edits} This audit is of the table as it is now. It does not cover what takes "
            "the method that made the table, such as who took part, and no guarantee holds."
        )
        promises: dict[str, Any] = {"guarantees": (), "synthetic": None, "bound": None}
        return replace(audit, findings=tuple(findings), notes=(note, *audit.notes), **promises)

    def _first_audit(self) -> ReleaseAudit:
        assert self._make_audit is not None  # only a pickle has none, and it has an audit
        self._audit = self._make_audit()
        return self._audit

    def __getstate__(self) -> dict[str, Any]:
        if self._description.guarantee is not None:
            warn_privacy(f"A pickled Release does not have the table's guarantee. {_NOTICE}.")
        self._audit_of(Fingerprint.of(self.table))
        self._notice = _NOTICE
        state = super().__getstate__()
        for name in ("_make_audit", "_audit_edited"):  # they hold the real rows
            state["extras"].pop(name, None)
        return state

    @classmethod
    def _migrated(cls, state: dict[str, Any]) -> dict[str, Any]:
        """Format 2 kept the table's first rows as they were made, and the audit counted all."""
        extras = dict(state.get("attributes", state))
        table, first_rows, audit = (extras.pop(name) for name in ("table", "_as_made", "_audit"))
        made = Fingerprint.of(table)
        intact = table.head(len(first_rows)).equals(first_rows) and len(table) == audit.n_released
        if not (intact and table.index.equals(pd.RangeIndex(len(table)))):
            made = Fingerprint.of(first_rows)
        attributes = {
            "_notice": _NOTICE,
            "table": table,
            "_description": vars(replace(deposit.UNDESCRIBED, n_people=audit.n_people)),
            "_as_made": vars(made),
            "_as_audited": vars(made),
            "_audit": audit,
        }
        return {"format": FORMAT, "parameters": {}, "attributes": attributes, "extras": extras}

    def __repr__(self) -> str:
        n_rows, n_columns = self.table.shape
        size = f"<Release of {n_rows:,} rows and {n_columns:,} columns: see .table and .audit>"
        return size if self._make_audit is not None else f"{size} {_NOTICE}."
