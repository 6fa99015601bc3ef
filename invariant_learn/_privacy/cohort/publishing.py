"""What comes with a table of invented people: its audit, and what its recipient is told."""

from typing import Any

import pandas as pd

from ..audit.result import ReleaseAudit
from ..audit.run import audit_release
from ..deposit import Description


def audit(
    real: pd.DataFrame, groups: Any, person: Any, table: pd.DataFrame, **options: Any
) -> ReleaseAudit:
    """Audit a table of invented people. Only one that can be remade is as the model made it."""
    pseudonyms = person if person in table.columns else None
    synthetic = True if "remake" in options else None
    return audit_release(
        real, table, groups=groups, pseudonyms=pseudonyms, synthetic=synthetic, **options
    )


def description(
    n_people: int, person: Any, time: Any, constants: Any, guarantee: str | None = None
) -> Description:
    """Return the words of the sheet. ``person``, ``time`` and ``constants`` name columns.

    With a ``guarantee``, ``n_people`` must be the model's noisy count, and the names declared.
    """
    method = (
        "CohortSynthesizer invented these people from a model of a real study. None of them "
        "stands for a real person."
    )
    supports = [
        "Distributions of the columns, and their relations between people and within a person.",
        "Mixed models, and tests between people that take the person as their unit.",
    ]
    lacks = [
        "New evidence. Its results are at best the real study's, however many people it has.",
        "Extreme values, rare categories, small subgroups, and any statement about a real person.",
        "Ruling out an effect: a weak or intricate one may have been lost.",
        "A model's accuracy on real people. Train on this table, and test on real ones.",
    ]
    columns = dict.fromkeys(constants or (), "constant for a person")
    columns[person] = "the invented person"
    if time is None:
        lacks.append("Anything about time: a person's rows have no order.")
    else:
        columns[time] = "the time, in order for each person"
        supports.append("The course over time, and how a row depends on the one before.")
    if guarantee is None:
        return Description(method, True, n_people, tuple(supports), tuple(lacks), columns)
    method += " Noise was added to all that the model learned, the number of people included."
    supports[1:] = (
        [] if time is None else ["One straight trend for everybody, and a lag of one row."]
    )
    if time is not None:
        lacks.insert(
            0,
            "Comparing groups over time, as a trial's arms. A difference that grows comes out as "
            "a constant one, at baseline too. Weekdays and hours have no effect.",
        )
    lacks.insert(0, "Means of skewed columns, whose tails are mostly noise. Use medians.")
    lacks.insert(0, "P-values and intervals, which take no account of the noise.")
    people = f"about {n_people:,}"
    return Description(method, True, people, tuple(supports), tuple(lacks), columns, guarantee)
