"""The audit as one page of HTML, with its pictures as SVG. All text goes through `escape`."""

from collections.abc import Iterable, Sequence
from html import escape
from math import isnan
from typing import Any

import numpy as np

from . import wording
from .findings import CLEAR, LEAK, NOT_TESTED, RISK, SLIGHT, USE, Finding

_STYLE = """
body{font:16px/1.5 system-ui,sans-serif;color:#1c2530;max-width:66em;margin:2em auto;padding:0 1em;
overflow-wrap:break-word}
h1{margin-bottom:0}h2{margin-top:2em;border-bottom:1px solid #ccd3da}
p,li{max-width:52em}small,figcaption,.quiet{color:#55616e}small{display:block}
.headline{font-size:1.2em;font-weight:600;padding:.7em 1em;border-radius:6px;max-width:none}
.leak{background:#fbdcd9;color:#7d1810}.clear{background:#dff0e2;color:#17502a}
.slight{background:#fdf0cf;color:#654800}.open{background:#e6e9ed;color:#38424d}
.scroll{overflow-x:auto}table{border-collapse:collapse;width:100%;font-size:.9em}
th,td{padding:.4em .6em;border-bottom:1px solid #e3e7eb;text-align:right;white-space:nowrap}
th:first-child,td:first-child{text-align:left;white-space:normal;min-width:16em}
td span{padding:.15em .5em;border-radius:4px}tr,figure{break-inside:avoid}
.columns,.matrices{display:grid;gap:1.2em}figure{margin:0;min-width:0}
.columns{grid-template-columns:repeat(auto-fill,minmax(150px,1fr));font-size:.78em}
.matrices{grid-template-columns:repeat(auto-fit,minmax(260px,1fr))}
figure svg{width:100%;display:block}figcaption b{color:#1c2530}
.ends{display:flex;justify-content:space-between;color:#55616e}
"""
_CLASSES = {LEAK: "leak", CLEAR: "clear", SLIGHT: "slight"}
_REAL, _RELEASED, _NEGATIVE = "#b9c2cc", "#1660b0", "#c2570c"


def render(
    findings: Sequence[Finding],
    sizes: tuple[int, int, int],
    guarantees: Sequence[str],
    notes: Sequence[str],
    pictures: dict[str, Any],
) -> str:
    """Return the page. ``sizes`` count the released rows, the real rows and the people."""
    verdict, sentence = wording.headline(findings)
    untested = [f"{f.test}. {f.note}" for f in findings if f.verdict == NOT_TESTED]
    count = len(findings) - len(untested)
    measured = f"The {count} figures above. They hold for these people and these attackers."
    unpromised = ["Nothing. This audit knows of no promise by the maker of the table."]
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Audit of a released table</title><style>{_STYLE}</style></head><body>
<h1>Audit of a released table</h1>
<p class="quiet">{sizes[0]:,} released rows, set against {sizes[1]:,} real rows of
{sizes[2]:,} people.</p>
<p class="headline {_CLASSES.get(verdict, "open")}">{escape(sentence)}</p>
{_list(wording.summary(findings))}
<h2>Use</h2>
{_table([f for f in findings if f.section == USE])}
<p>Each column and the correlations are <a href="#pictures">pictured below</a>.</p>
<h2>Risk</h2>
<p>Each attack stands beside its control: what the same attack scores when there is nothing to find.
For naming, the rows of each label are dealt out among the people at random, and the attacker is
told which rows belong together, even if the table does not say. For copies, real rows are looked
for among the other real rows. Somebody is always worst off by chance, so that figure has a control
too. In the small charts, the dot and line are the result and its interval, and the tick is the
control.</p>
{_table([f for f in findings if f.section == RISK])}
<h2>What is guaranteed</h2>
{_list(guarantees or unpromised)}
<h2>What was only measured</h2>
{_list([measured, *notes])}
<h2>What was not tested</h2>
{_list([*untested, *wording.NEVER_TESTED])}
<h2 id="pictures">Each column</h2>
<p>Grey is the real table and blue the released one. The end bars hold the tails. Whatever has fewer
than {pictures["least"]} people behind it is not drawn.{_left_out(pictures)}</p>
<div class="columns">{"".join(map(_column, pictures["columns"]))}</div>
{_correlations(pictures["correlated"], pictures["correlations"])}
</body></html>
"""


def _left_out(pictures: dict[str, Any]) -> str:
    shown, total = len(pictures["columns"]), pictures["n_columns"]
    return f" Of {total:,} columns, these {shown} differ most." if shown < total else ""


def _list(lines: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"


def _table(findings: list[Finding]) -> str:
    titles = ["", *wording.figures(findings[0]), "", "verdict"]
    rows, last = [], None
    for f in findings:
        note = f"<small>{escape(f.note)}</small>" if f.note != last else ""
        verdict = f'<span class="{_CLASSES.get(f.verdict, "open")}">{f.verdict}</span>'
        parts = [escape(f.test) + note, *wording.figures(f).values(), _gauge(f), verdict]
        rows.append(f"<tr>{''.join(f'<td>{part}</td>' for part in parts)}</tr>")
        last = f.note
    head = "".join(f"<th>{title}</th>" for title in titles)
    return f'<div class="scroll"><table><tr>{head}</tr>{"".join(rows)}</table></div>'


def _gauge(finding: Finding) -> str:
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


def _column(column: dict[str, Any]) -> str:
    caption = f"<b>{escape(column['name'])}</b><br>distance {column['distance']:.2f}"
    if any(column["gaps"]):
        caption += "; missing {:.0%}, released {:.0%}".format(*column["gaps"])
    if column["bars"] is None:
        picture = '<p class="quiet">Constant, or too few people share its values.</p>'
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


def _correlations(names: list[str], matrices: list[np.ndarray]) -> str:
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
