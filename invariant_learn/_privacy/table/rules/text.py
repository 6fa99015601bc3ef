"""Rules as users write and read them. No text is ever evaluated, and no data is needed."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from .forms import CALENDAR, Linear, Lookup, Rule

_WORD = r"[^\W\d]\w*"
_NAME = rf"`(?:[^`]|``)*`|{_WORD}"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TERM = re.compile(rf"\s*([-+]?)\s*(?:(?:({_NUMBER})\s*\*\s*)?({_NAME})|({_NUMBER}))\s*")
_RELATION = re.compile(r"<=|>=|==|<|>|=")
_LOOKUP = re.compile(rf"\s*({_NAME})(?:\.({'|'.join(CALENDAR)}))?\s*->\s*({_NAME})\s*")
_EXAMPLES = (
    "Write rules such as 'start <= end', 'total == p + q', 'a + b + c <= 1440' or 'code -> name', "
    "with backticks round a name that is not one word."
)


def parse_rules(texts: Iterable[str], names: Sequence[Any]) -> list[Rule]:
    """Return the rules that texts state about the columns of these names."""
    positions = {str(name): position for position, name in enumerate(names)}
    rules: list[Rule] = []
    for text in texts:
        if not isinstance(text, str):
            raise ValueError(f"Each rule must be a text, not {text!r}. {_EXAMPLES}")
        if found := _LOOKUP.fullmatch(text):
            columns = [_position(found[i], positions, text) for i in (1, 3)]
            rules.append(Lookup(columns, found[2] or ""))
        else:
            rules += _comparisons(text, positions)
    return rules


def rule_text(rule: Rule, names: Sequence[Any]) -> str:
    """Return a rule in the form that `parse_rules` reads."""
    own = [_quoted(str(names[position])) for position in rule.columns]
    if isinstance(rule, Lookup):
        return f"{own[0]}{'.' + rule.part if rule.part else ''} -> {own[1]}"
    left, right = (
        [
            name if abs(weight) == 1 else f"{abs(weight):.15g} * {name}"
            for name, weight in zip(own, rule.weights, strict=True)
            if weight * side > 0
        ]
        for side in (1, -1)
    )
    if not left:
        flipped = rule.relation.replace("<", ">")
        return f"{' + '.join(right)} {flipped} {0 - rule.bound:.15g}"
    bound = f" {'-' if rule.bound < 0 else '+'} {abs(rule.bound):.15g}" if rule.bound else ""
    other = " + ".join(right) + bound if right else f"{rule.bound:.15g}"
    return f"{' + '.join(left)} {rule.relation} {other}"


def _quoted(name: str) -> str:
    return name if re.fullmatch(_WORD, name) else f"`{name.replace('`', '``')}`"


def _position(token: str, positions: dict[str, int], text: str) -> int:
    name = token[1:-1].replace("``", "`") if token.startswith("`") else token
    if name not in positions:
        raise ValueError(
            f"The rule {text!r} names {name!r}, which is not among the columns "
            f"{list(positions)[:20]}. {_EXAMPLES}"
        )
    return positions[name]


def _comparisons(text: str, positions: dict[str, int]) -> list[Linear]:
    """Read sums with relations between them, as in 'low <= mean <= high'."""
    sides: list[dict[int | None, float]] = [{}]  # None stands for the constant
    relations, at = [], 0
    while at < len(text):
        side = sides[-1]
        if (term := _TERM.match(text, at)) and (term[1] or not side):
            column = _position(term[3], positions, text) if term[3] else None
            side[column] = side.get(column, 0) + float(term[1] + (term[2] or term[4] or "1"))
            at = term.end()
        elif side and (relation := _RELATION.match(text, at)):
            relations.append(relation[0])
            sides.append({})
            at = relation.end()
        else:
            break
    if at < len(text) or not relations or not sides[-1]:
        raise ValueError(f"The rule {text!r} cannot be read. {_EXAMPLES}")
    rules = []
    for sign, (left, right) in zip(relations, pairwise(sides), strict=True):
        total_is_right = sign[0] == "=" and len(left) > len(right) == 1 and None not in right
        if sign[0] == ">" or total_is_right:
            left, right = right, left
        net = {column: left.get(column, 0) - right.get(column, 0) for column in left | right}
        columns = [column for column, weight in net.items() if column is not None and weight]
        if not columns:
            raise ValueError(f"The rule {text!r} says nothing about any column. {_EXAMPLES}")
        sign = "==" if sign == "=" else sign.replace(">", "<")
        rules.append(Linear(columns, [net[i] for i in columns], sign, 0.0 - net.get(None, 0)))
    return rules
