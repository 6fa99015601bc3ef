"""The pictures of the audit's page, as SVG. All text goes through `escape`."""

from html import escape
from math import isnan
from typing import Any

import numpy as np

from .findings import NOT_TESTED, Finding

_REAL, _RELEASED, _NEGATIVE = "#b9c2cc", "#1660b0", "#c2570c"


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
