"""What the recipient of invented people is told."""

from typing import Any

from ..deposit import Description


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
    del supports[1]
    lacks.insert(0, "P-values and intervals, which take no account of the noise.")
    people = f"about {n_people:,}"
    return Description(method, True, people, tuple(supports), tuple(lacks), columns, guarantee)
