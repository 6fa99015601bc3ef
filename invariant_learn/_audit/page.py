"""The audit as one page of HTML. All text goes through `escape`."""

from collections.abc import Iterable
from html import escape

import pandas as pd

from . import wording
from .analysis import FALSE, LOST, SAME, conclusions
from .findings import CLEAR, DIFFERS, LEAK, NOT_TESTED, RISK, SLIGHT, USE, Finding
from .pictures import correlations, forest_row, gauge, histogram
from .wording import Answer, Contents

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
