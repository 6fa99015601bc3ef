"""The result of an audit, for a terminal, a DataFrame or a page. All text goes through `escape`."""

import os
import textwrap
from collections.abc import Iterable
from dataclasses import KW_ONLY, asdict, dataclass, field
from hashlib import sha256
from html import escape
from math import isnan
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from .._base.saving import Saved, atomic_write
from . import wording
from .analysis import FALSE, LOST, SAME, conclusions
from .findings import CLEAR, DIFFERS, LEAK, NOT_TESTED, RISK, SLIGHT, USE, Finding
from .study import frame_of
from .wording import Answer, Contents

_REAL, _RELEASED, _NEGATIVE = "#b9c2cc", "#1660b0", "#c2570c"
_STYLE = """
body{font:16px/1.5 system-ui,sans-serif;color:#1c2530;max-width:66em;margin:1.5em auto;
padding:0 1em;overflow-wrap:anywhere;print-color-adjust:exact}
h1{margin:0;font-size:1.7em}h2{margin-top:2em;border-bottom:1px solid #ccd3da;break-after:avoid}
p,li{max-width:52em}small,figcaption,.quiet,dt{color:#55616e}small{display:block}
.headline{font-size:1.2em;font-weight:600;padding:.7em 1em;border-radius:6px;max-width:none}
.leak{background:#fbdcd9;color:#7d1810}.clear{background:#dff0e2;color:#17502a}
.slight{background:#fdf0cf;color:#654800}.open{background:#e6e9ed;color:#38424d}
.answers,.columns,.matrices{display:grid;gap:1.2em}
.answers{grid-template-columns:repeat(auto-fit,minmax(13em,1fr))}
.answers h2{font-size:1.05em;margin:0;border:0}.answers p{margin:.4em 0;font-size:.92em}
.answers b{display:block;padding:.3em .6em;margin-top:.3em;border-radius:4px}
table{border-collapse:collapse;width:100%;font-size:.9em}
th,td{padding:.4em .6em;border-bottom:1px solid #e3e7eb;text-align:right;white-space:nowrap}
th:first-child,td:first-child{text-align:left;white-space:normal;width:100%}
td span{padding:.15em .5em;border-radius:4px}tr,figure{break-inside:avoid}
summary{margin:1em 0;cursor:pointer}dd{margin:0 0 .5em}figure{margin:0;min-width:0}
.columns{grid-template-columns:repeat(auto-fill,minmax(150px,1fr));font-size:.78em}
.matrices{grid-template-columns:repeat(auto-fit,minmax(200px,1fr))}
figure svg{width:100%;display:block}figcaption b{color:#1c2530}
.ends{display:flex;justify-content:space-between;color:#55616e}
@media screen and (max-width:44em){thead,td:empty{display:none}table,tbody{display:block}
tr{display:flex;flex-wrap:wrap;gap:.2em 1em;padding:.6em 0;border-bottom:1px solid #e3e7eb}
.answers{grid-template-columns:1fr}
td{border:0;padding:0}td[title]::before{content:attr(title) " ";color:#55616e}}
@media print{body{font-size:11px;margin:0}details::details-content{content-visibility:visible}}
"""
_CLASSES = {LEAK: "leak", CLEAR: "clear", SLIGHT: "slight", DIFFERS: "slight"}
_CLASSES |= {SAME: "clear", LOST: "slight", FALSE: "leak"}


def gauge(finding: Finding) -> str:
    if finding.verdict == NOT_TESTED or isnan(finding.low):
        return ""
    low, value, high, control = (
        round(5 + 100 * x, 1) for x in (finding.low, finding.value, finding.high, finding.control)
    )
    return (
        f'<svg width="110" height="16" aria-hidden="true"><path d="M5 8H105" stroke="#d5dbe1"/>'
        f'<path d="M{control} 1V15" stroke="#1c2530"/>'
        f'<path d="M{low} 8H{high}" stroke="{_RELEASED}" stroke-width="2"/>'
        f'<circle cx="{value}" cy="8" r="3" fill="{_RELEASED}"/></svg>'
    )


def forest_row(real: np.ndarray, released: np.ndarray) -> str:
    """Draw one term of a forest plot from (estimate, low, high) of each table, about 0."""
    ends = np.abs([real, released])
    scale = 85 / (ends[np.isfinite(ends)].max(initial=0) or 1)
    marks = ""
    for figures, y, colour in (real, 7, "#6b7785"), (released, 19, _RELEASED):
        value, low, high = (90 + scale * figures).clip(0, 180).round(1)
        if not isnan(low + high):
            marks += f'<path d="M{low} {y}H{high}" stroke="{colour}" stroke-width="2"/>'
        if not isnan(value):
            marks += f'<circle cx="{value}" cy="{y}" r="3" fill="{colour}"/>'
    return (
        '<svg width="180" height="26" role="img" aria-label="Forest plot">'
        f'<path d="M90 0V26" stroke="#1c2530"/>{marks}</svg>'
    )


def histogram(column: dict[str, Any]) -> str:
    caption = f"<b>{escape(column['name'])}</b><br>distance {column['distance']:.2f}"
    if any(column["gaps"]):
        caption += "; missing {:.0%}, released {:.0%}".format(*column["gaps"])
    if column["bars"] is None:
        picture = '<p class="quiet">Blank, constant, or too few people share its values.</p>'
        return f"<figure><figcaption>{caption}</figcaption>{picture}</figure>"
    bars, width = column["bars"], 160 / len(column["bars"][0])
    paths = ""
    for heights, colour, inset in zip(bars, (_REAL, _RELEASED), (0.04, 0.33), strict=True):
        path = "".join(
            f"M{(i + inset) * width:.1f} 60v-{height:.1f}h{(1 - 2 * inset) * width:.1f}V60z"
            for i, height in enumerate(58 * heights / max(bars.max(), 1e-9))
        )
        paths += f'<path d="{path}" fill="{colour}"/>'
    if "ends" in column:
        below = '<div class="ends"><span>{}</span><span>{}</span></div>'.format(*column["ends"])
    else:
        below = " | ".join(escape(name[:40]) for name in column["categories"])
    picture = f'<svg viewBox="0 0 160 60" role="img" aria-label="Histogram">{paths}</svg>'
    return f"<figure><figcaption>{caption}</figcaption>{picture}{below}</figure>"


def correlations(names: list[str], matrices: list[np.ndarray]) -> str:
    if len(names) < 2:
        return ""
    real, released = matrices
    panels = {"Real": real, "Released": released, "Released minus real": released - real}
    figures = "".join(
        f"<figure><figcaption><b>{title}</b></figcaption>{_heat_map(matrix)}</figure>"
        for title, matrix in panels.items()
    )
    return (
        "<h2>Rank correlations</h2><p>Blue is positive and orange negative, in full colour at 1. "
        f"Rows and columns are the numeric columns in the order above, from {escape(names[0])} "
        f'to {escape(names[-1])}.</p><div class="matrices">{figures}</div>'
    )


def _heat_map(matrix: np.ndarray) -> str:
    """Draw one path for each of forty shades, which keeps the page small."""
    shades, size = np.rint(matrix.clip(-1, 1) * 20).astype(int), len(matrix)
    paths = "".join(
        f'<path d="{"".join(f"M{x} {y}.5h1" for y, x in np.argwhere(shades == shade))}" '
        f'stroke="{_RELEASED if shade > 0 else _NEGATIVE}" opacity="{abs(shade) / 20}"/>'
        for shade in np.unique(shades[shades != 0])
    )
    return (
        f'<svg viewBox="0 0 {size} {size}" shape-rendering="crispEdges" role="img" '
        f'aria-label="Heat map" style="outline:1px solid #ccd3da">{paths}</svg>'
    )


def render(audit: Contents) -> str:
    verdict, sentence = wording.headline(audit)
    title = f"Audit of a {'synthetic' if audit.synthetic else 'released'} table"
    made = [f for f in audit.findings if f.verdict != NOT_TESTED]
    untested: dict[str, list[str]] = {}
    for finding in wording.having(audit.findings, NOT_TESTED):
        untested.setdefault(finding.note, []).append(finding.test)
    reasons = [f"{'; '.join(tests)}. {note}" for note, tests in untested.items()]
    measured = f"The {len(made)} figures above. They hold for these people and these attackers."
    unpromised = ["Nothing. This audit knows of no promise by the maker of the table."]
    record = (
        f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in audit.record.items() if text
    )
    drawn = audit.pictures
    shown, total = len(drawn["columns"]), drawn["n_columns"]
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>{_STYLE}</style></head><body>
<h1>{title}</h1>
<p class="quiet">{audit.sizes} This page is made from the real data, and no guarantee of privacy
covers it: do not hand it over with the table.</p>
<p class="headline {_CLASSES.get(verdict, "open")}">{escape(sentence)}</p>
<div class="answers">{"".join(map(_answer, wording.answers(audit)))}</div>
<h2>Risk</h2>
<p>Each attack stands beside its control: what it scores when there is nothing to find. Results are
of these people, and intervals are for new people like them. In the small charts, the dot and line
are the result and its interval, and the tick is the control.</p>
{_risks([f for f in made if f.section == RISK])}
<h2>Use</h2>
{_table([f for f in made if f.section == USE])}
{_estimates(audit.estimates)}
<h2>What is guaranteed</h2>
{_list(audit.guarantees or unpromised)}
<h2>What was only measured</h2>
{_list([measured, *audit.notes])}
<h2>What was not tested</h2>
{_list([*reasons, *wording.NEVER_TESTED])}
<h2>Record</h2>
<dl>{"".join(record)}</dl>
<h2>Each column</h2>
<p>Grey is the real table and blue the released one. The end bars hold the tails. Whatever has fewer
than {drawn["least"]} people behind it is not drawn.
{f"Of {total:,} columns, these {shown} differ most." * (shown < total)}</p>
<div class="columns">{"".join(map(histogram, drawn["columns"]))}</div>
{correlations(drawn["correlated"], drawn["correlations"])}
</body></html>
"""


def _answer(answer: Answer) -> str:
    short = f'<b class="{_CLASSES.get(answer.verdict, "open")}">{answer.short}</b>'
    reasons = "".join(f"<p>{escape(reason)}</p>" for reason in answer.reasons)
    return f"<section><h2>{answer.question}</h2>{short}{reasons}</section>"


def _list(lines: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"


def _risks(findings: list[Finding]) -> str:
    """Show membership and whatever was found, and fold the rest away."""
    quiet = [
        f for f in findings if f.verdict == CLEAR and not f.test.startswith(wording.MEMBERSHIP)
    ]
    summary = f"<summary>{len(quiet)} more attacks found nothing</summary>"
    folded = f"<details>{summary}{_table(quiet)}</details>" * bool(quiet)
    return _table([f for f in findings if f not in quiet]) + folded


def _table(findings: list[Finding]) -> str:
    rows, last = [], None
    for f in findings:
        note = escape(f"{f.note * (f.note != last)} {wording.worst_off(f)}".strip())
        verdict = f'<span class="{_CLASSES.get(f.verdict, "open")}">{f.verdict}</span>'
        first = f"{escape(f.test)}<small>{note}</small>"
        rows.append((first, wording.figures(f), [gauge(f), verdict]))
        last = f.note
    return _rows(rows)


def _estimates(estimates: pd.DataFrame | None) -> str:
    if estimates is None:
        return ""
    text = "{:.4g} ({:.4g} to {:.4g})".format
    rows = []
    for (name, own), finding in zip(estimates.iterrows(), conclusions(estimates), strict=True):
        real, released = own.iloc[:6].to_numpy(dtype=float).reshape(2, 3)
        verdict = f'<span class="{_CLASSES.get(finding, "open")}">{finding}</span>'
        figures = {"real": text(*real), "released": text(*released)}
        rows.append((escape(str(name)), figures, [forest_row(real, released), verdict]))
    return (
        "<h2>Your analysis, with 95% intervals</h2><p>In the forest plot, grey is the real table "
        "and blue the released one. The upright line is 0, and each term has a scale of its own."
        f"</p>{_rows(rows)}"
    )


def _rows(rows: list[tuple[str, dict[str, str], list[str]]]) -> str:
    """Return a table of a first cell, figures by their titles, and further cells."""
    if not rows:
        return ""
    head = "".join(f"<th>{title}</th>" for title in ["", *rows[0][1], *[""] * len(rows[0][2])])
    body = "".join(
        f"<tr><td>{first}</td>"
        + "".join(f'<td title="{title}">{text}</td>' for title, text in figures.items())
        + "".join(f"<td>{cell}</td>" for cell in rest)
        + "</tr>"
        for first, figures, rest in rows
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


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
        each term's ``finding`` is the "same", "lost" or "false", or "differs" in size.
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
