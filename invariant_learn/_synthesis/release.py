"""A table to hand over, with its audit, which is not to be handed over."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from .._audit.findings import LEAK, NOT_TESTED, UNCLEAR, Finding, untested
from .._audit.membership import MEMBERSHIP
from .._audit.result import ReleaseAudit, checksum
from .._audit.values import OWN_VALUES
from .._base.saving import FORMAT, Saved
from .._warnings import warn_privacy
from .deposit import UNDESCRIBED, Description, check_writable, write

_NOTICE = "Not for sharing: its audit is made from the real data. Hand over what .save() writes"
_EDITED = "The table was edited after it was made, so no guarantee holds."
_NOT_COVERED = "This audit does not cover the edit. Audit the new table with audit_release."
# By the start of a finding's name.
_CURES = {
    MEMBERSHIP: (
        "The table may show who took part. Release fewer columns, or pool more people, or use "
        "CohortSynthesizer with epsilon. Accept this only if taking part is no secret."
    ),
    "Named": "Rows point to their person. Use keep='label' and the default rows_per_person.",
    "Inferred": "Rows give an attribute away. Use keep='label', without pseudonyms.",
    OWN_VALUES: "Somebody's own value is in it. Drop that column, or list it in identifiers=.",
    "": "It is too close to real rows. Drop columns, or pool more people.",
}
_UNDO = "The table was edited after it was made. Undo the edit, if that is what leaks."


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

    def save(
        self, folder: str | os.PathLike[str], *, overwrite: bool = False, accept: Iterable[str] = ()
    ) -> Path:
        """Audit the table, and write all that is to be handed over, unless it leaks.

        That is ``table.csv``, and ``README.md`` for its reader, with a codebook, the audit's
        verdicts, also on your ``analysis``, and the analyses that the table supports. With
        ``epsilon`` the proof stands in for the audit, which would not be private. Text that a
        spreadsheet would run as a formula gets an apostrophe before it.

        Parameters
        ----------
        folder : str or path
            It is made if need be.
        overwrite : bool, default=False
            Replace those two files if they are there. No other file is ever touched.
        accept : list of str
            The findings to save the table in spite of, by name. The sheet lists them.

        Returns
        -------
        Path
            The folder.

        Raises
        ------
        ValueError
            If the audit finds a leak that is not accepted, or cannot tell whether the table shows
            who took part. Nothing is written then.
        """
        if not isinstance(accept, Iterable):
            raise ValueError(f"accept must list the names of findings, not {accept!r}.")
        accept = [accept] if isinstance(accept, str) else list(accept)
        edited, path = self._is_edited(), Path(folder).expanduser()
        check_writable(self.table, path, overwrite)
        description = self._description.after_edits() if edited else self._description
        audit = self._current_audit() if description.guarantee is None else None
        findings, estimates = ((), None) if audit is None else (audit.findings, audit.estimates)
        obstacles = _obstacles(findings)
        if any(finding.test not in accept for finding in obstacles):
            raise ValueError(_refusal(obstacles, edited, folder))
        if edited:
            warn_privacy(
                f"{_EDITED} The sheet says so, and promises nothing. To keep the promises, change "
                "the real table instead, and make the release again."
            )
        return write(
            self.table, description, findings, [f.test for f in obstacles], path, estimates
        )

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
        return _without_promises(replace(stale, estimates=None))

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


def _obstacles(findings: Sequence[Finding]) -> list[Finding]:
    """Return what stops a save: the leaks, and membership where it is an open question."""
    leaks = [finding for finding in findings if finding.verdict == LEAK]
    if any(leak.test.startswith(MEMBERSHIP) for leak in leaks):
        return leaks
    unanswered = NOT_TESTED, UNCLEAR
    return leaks + [f for f in findings if f.test == MEMBERSHIP and f.verdict in unanswered]


def _why(finding: Finding) -> str:
    if finding.verdict == NOT_TESTED:
        return f"{finding.test} could not be tested. {finding.note}"
    if finding.verdict == UNCLEAR:
        return f"{finding.test} may be as high as {finding.high:.0%}: too few people to tell."
    return (
        f"{finding.test}: {finding.value:.0%}, against {finding.control:.0%} with nothing to find."
    )


def _refusal(obstacles: list[Finding], edited: bool, folder: Any) -> str:
    """Say what leaks, what would cure it, and how to save all the same."""
    cures = [
        next(cure for start, cure in _CURES.items() if f.test.startswith(start)) for f in obstacles
    ]
    return "\n".join(
        [
            "The audit does not clear this table of leaks, so nothing was written:",
            *(f"- {_why(finding)}" for finding in obstacles),
            *[_UNDO] * edited,
            *dict.fromkeys(cures),
            "See .audit for the details. To save it all the same, and say so on its sheet:",
            f"    release.save({str(folder)!r}, accept={[f.test for f in obstacles]})",
        ]
    )
