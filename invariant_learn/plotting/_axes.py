"""What the displays share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._base.extras import require

# Users' names are text: matplotlib would read a pair of dollar signs as mathematics.
PLAIN = {"parse_math": False, "usetex": False}


def get_axes(ax: Any, count: int = 1, width: float = 5.5) -> list[Any]:
    """Return the given axes as a list, or a row of new ones."""
    if ax is None:
        pyplot = require("matplotlib.pyplot", "matplotlib", "plot")
        ax = pyplot.subplots(1, count, figsize=(width * count, 4), layout="constrained")[1]
    axes = list(np.ravel(ax))
    if len(axes) != count:
        raise ValueError(f"This display draws on {count} axes, and ax holds {len(axes)}.")
    return axes


def legend(ax: Any, handles: Sequence[Any], names: Sequence[Any], **options: Any) -> None:
    """Draw a legend that shows each name as it is, a leading underscore included."""
    drawn = ax.legend(handles, ["-"] * len(handles), fontsize="small", **options)
    for text, name in zip(drawn.get_texts(), names, strict=True):
        text.set(text=str(name), **PLAIN)


def name_line(line: Any, name: str) -> None:
    """Add a line to its axes' legend, after those that displays have put there before."""
    ax = line.axes
    line.set_label(name)
    line.set_gid("named")
    named = [other for other in ax.get_lines() if other.get_gid() == "named"]
    legend(ax, named, [other.get_label() for other in named])


def reference(ax: Any, draw: Any, value: float, name: str, style: str) -> None:
    """Draw a grey reference line with ``draw``, unless the axes already have that one."""
    if not any(line.get_label() == name for line in ax.get_lines()):
        name_line(draw(value, color="grey", linestyle=style, linewidth=1), name)
