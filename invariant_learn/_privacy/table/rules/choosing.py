"""The rules of a fit: those that the user states, and with "auto" those that are found."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from ...._base.warnings import warn_data, warn_result
from ...._data.kinds import Category, Time
from ..column import Column
from .enforcing import ImpossibleRulesError, check
from .finding import find_rules
from .forms import Linear, Lookup, Rule
from .text import parse_rules, rule_text


def split_auto(setting: Any) -> tuple[bool, list[Any]]:
    """Return whether a parameter is "auto" or lists it, and whatever else it lists."""
    items = [setting] if isinstance(setting, str) else list(setting)
    others = [item for item in items if not (isinstance(item, str) and item == "auto")]
    return len(others) < len(items), others


def choose_rules(
    setting: Any,
    sample: pd.DataFrame,
    people: np.ndarray,
    least: int,
    columns: list[Column],
    tolerance: float,
    hidden: Collection[int],
) -> list[Rule]:
    """Return rules that can hold together. ``hidden`` has the positions of the identifiers."""
    auto, texts = split_auto(setting)
    names = sample.columns.tolist()
    empty = {*hidden, *(i for i, column in enumerate(columns) if column.limits is None)}
    stated = parse_rules(texts, names)
    check_kinds(stated, columns, names, empty)
    stated = [r.learned(sample, people, least) if isinstance(r, Lookup) else r for r in stated]
    for rule in stated:
        if (share := rule.broken(sample).mean()) > tolerance:
            warn_data(
                f"{share:.2%} of the real rows break the rule {rule_text(rule, names)!r}. It "
                "will hold in every released row all the same: check that it is the one you mean."
            )
    found = find_rules(sample, people, least, tolerance, empty) if auto else []
    rules = [rule for rule in found if not any(_same(rule, own) for own in stated)] + stated
    while True:
        try:
            check(columns, rules)
            return rules
        except ImpossibleRulesError as error:
            spare = [rule for rule in error.rules if rule not in stated]
            culprits = [rule for rule in spare if not can_hold(columns, [*stated, rule])] or spare
            if not culprits or not can_hold(columns, stated):
                raise ValueError(
                    f"The rules {[rule_text(rule, names) for rule in stated]} cannot all hold "
                    f"among the values that {least} people are behind. Drop or correct one."
                ) from None
            rules = [rule for rule in rules if rule not in culprits]
            warn_result(
                f"The real rows keep the rules {[rule_text(r, names) for r in culprits][:10]}, "
                f"and released rows may not: they cannot hold among the values that {least} "
                "people are behind, or beside the rules that you stated."
            )


def check_kinds(
    rules: list[Rule], columns: list[Column], names: list[Any], empty: Collection[int] = ()
) -> None:
    """Refuse a stated rule that makes no sense for the kinds of its columns."""
    for rule in rules:
        kinds = [columns[i].kind for i in rule.columns]
        if set(rule.columns) & set(empty):
            problem = "names a column that is released blank"
        elif isinstance(rule, Linear) and any(isinstance(kind, Category) for kind in kinds):
            problem = "compares text. Convert it with pd.to_numeric or pd.to_datetime"
        elif isinstance(rule, Lookup) and rule.part and not isinstance(kinds[0], Time):
            problem = f"takes the {rule.part} of a column that holds no times"
        else:
            continue
        raise ValueError(f"The rule {rule_text(rule, names)!r} {problem}.")


def _same(found: Rule, stated: Rule) -> bool:
    """Say whether a stated rule takes the place of a found one."""
    return type(found) is type(stated) and set(found.columns) == set(stated.columns)


def can_hold(columns: list[Column], rules: list[Rule]) -> bool:
    try:
        check(columns, rules)
    except ImpossibleRulesError:
        return False
    return True
