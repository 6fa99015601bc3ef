"""What the recipient of a table of invented people is told."""

from typing import Any

from ..deposit import Description

_LACKS = (
    "New evidence. Its results are at best the real study's, however many people it has.",
    "Extreme values, rare categories, small subgroups, and any statement about a real person.",
    "Ruling out an effect: a weak or intricate one may have been lost.",
    "A model's accuracy on real people. Train on this table, and test on real ones.",
)
_METHOD = (
    "CohortSynthesizer invented these people from a model of a real study. None of them stands "
    "for a real person."
)
_DISTRIBUTIONS = "Distributions of the columns, and their relations between people and within one."
_NO_ORDER = "Anything about time: a person's rows have no order."


def column_remarks(person: Any, time: Any, constants: Any) -> dict[Any, str]:
    remarks = dict.fromkeys(constants, "constant for a person") | {person: "the invented person"}
    return remarks if time is None else remarks | {time: "the time, in order for each person"}


def describe(n_people: int, timed: bool, columns: dict[Any, str]) -> Description:
    supports = [
        _DISTRIBUTIONS,
        "Mixed models, and tests between people with the person as the unit.",
    ]
    supports += [
        "The course over time, in each group, and how a row follows the one before."
    ] * timed
    lacks = _LACKS + (_NO_ORDER,) * (not timed)
    return Description(_METHOD, True, n_people, tuple(supports), lacks, columns)


def describe_private(
    n_people: int,
    timed: bool,
    columns: dict[Any, str],
    guarantee: str,
    is_noise: bool,
    rows_each: float,
) -> Description:
    """All that is passed here must come from the private model, or have been declared."""
    method = (
        f"{_METHOD} Noise was added to all that the model learned, the number of people included. "
        "Real values outside the declared ranges and lists were clipped or left out."
    )
    supports = [_DISTRIBUTIONS]
    supports += [
        "A straight trend, a lag of one row, and how arms part after the first row."
    ] * timed
    lacks = (
        "P-values and intervals, which take no account of the noise.",
        "Means of skewed columns, whose tails are mostly noise. Use medians.",
        *_LACKS,
        "Curved courses, and effects of weekdays and hours." if timed else _NO_ORDER,
    )
    if is_noise:
        method += " **This table is mostly noise: the study is too small for its privacy budget.**"
        supports = ["Trying out code on a table of the right form, and no analysis."]
    if rows_each < 1.2:
        guarantee += (
            " Here a person has about one row. If a real person came under several ids, the "
            "guarantee holds for each id, and not for that person."
        )
    return Description(
        method, True, f"about {n_people:,}", tuple(supports), lacks, columns, guarantee
    )
