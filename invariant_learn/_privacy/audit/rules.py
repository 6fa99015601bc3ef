"""Whether the released rows keep the rules that the real ones do."""

import numpy as np

from ..table.rules.finding import find_rules
from ..table.rules.text import rule_text
from .findings import DIFFERS, MEASURED, USE, Finding
from .study import CodedTable

RULES = "Rows that break a rule of the real ones"
_TOLERANCE = 0.01  # the share of the real rows that may break a rule, as slips of recording do
_NARROW = 25  # among more columns, many an order nearly holds by accident
_NAMED = 5


def broken_rules(real: CodedTable, released: CodedTable, least: int) -> Finding:
    """Find rules in a sample of the real rows, and check them on a sample of the released."""
    tolerance = _TOLERANCE * (real.table.shape[1] <= _NARROW)
    rules = find_rules(real.table, real.people, least, tolerance)
    broken = [np.zeros(len(rows), dtype=bool) for rows in (released, real)]
    worse = {}
    for rule in rules:
        try:
            own = [rule.broken(rows.table) for rows in (released, real)]
        except (TypeError, ValueError):  # the release has text where the rule needs a number
            own = [np.ones(len(released), dtype=bool), rule.broken(real.table)]
        broken = [total | more for total, more in zip(broken, own, strict=True)]
        if own[0].mean() > 2 * own[1].mean():
            worse[rule_text(rule, real.table.columns)] = own[0].mean()
    value, control = (float(marks.mean()) for marks in broken)
    note = (
        f"{len(rules):,} orders, sums and lookups were found that {1 - tolerance:.0%} of the "
        "real rows keep. The control is the share of the real rows that break one."
    )
    if worst := sorted(worse, key=worse.__getitem__, reverse=True)[:_NAMED]:
        note += f" Broken most: {'; '.join(f'{text} ({worse[text]:.1%})' for text in worst)}."
    verdict = DIFFERS if value > 2 * control + _TOLERANCE else MEASURED
    return Finding(USE, RULES, verdict, value, control=control, note=note)
