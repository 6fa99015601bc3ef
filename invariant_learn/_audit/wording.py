"""An audit's findings in plain words, for the terminal and the page alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan
from typing import Any, NamedTuple

import pandas as pd

from .._stats.intervals import rounded_up
from .analysis import conclusions
from .copies import EXACT, NEAR
from .findings import (
    CLEAR,
    DIFFERS,
    LEAK,
    MEASURED,
    NOT_TESTED,
    RISK,
    SLIGHT,
    STANDS_OUT,
    UNCLEAR,
    Finding,
)
from .holdout import ACCURACY
from .insider import INSIDER
from .linking import SOURCES, naming_test
from .lookalikes import NEAR_PEOPLE, STRETCHES
from .membership import FOUND, FROM_THE_TABLE, MEMBERSHIP, SERIOUS_AUC
from .utility import DISTANCE, LOST, RULES, STRUCTURE, VARIANCE
from .values import OWN_VALUES

NEVER_TESTED = (
    "Attackers other than those listed, and linking to outside data. An attack that fails shows "
    "only that this attack fails.",
    "Any legal test of anonymity.",
)
_MOST_CLAIMS = 3
_NO = "Not by any attack that was tried."
_TO_AN_INSIDER = (
    "The table is not anonymous to somebody who knows all the other participants: they can tell "
    "who took part."
)


@dataclass(frozen=True)
class Contents:
    """All that is shown of an audit. See `ReleaseAudit`."""

    findings: Sequence[Finding]
    n_rows: int
    n_released: int
    n_people: int
    guarantees: Sequence[str]
    notes: Sequence[str]
    pictures: dict[str, Any]
    synthetic: bool | None
    bound: tuple[float, float] | None
    estimates: pd.DataFrame | None
    record: dict[str, str]

    @property
    def sizes(self) -> str:
        kind = "synthetic" if self.synthetic else "released"
        return (
            f"{self.n_released:,} {kind} rows, set against {self.n_rows:,} real rows that were "
            f"taken to be from {self.n_people:,} people."
        )

    def of_risk(self, membership: bool) -> list[Finding]:
        risks = [f for f in self.findings if f.section == RISK and f.test != INSIDER]
        return [f for f in risks if f.test.startswith(MEMBERSHIP) == membership]

    @property
    def insider(self) -> Finding | None:
        return next((f for f in having(self.findings, MEASURED) if f.test == INSIDER), None)

    @property
    def shows_to_an_insider(self) -> bool:
        """Among few people, chance alone gives a high figure, so its interval must be high too."""
        found = self.insider
        return found is not None and found.value >= SERIOUS_AUC and found.low > found.control


class Answer(NamedTuple):
    question: str
    verdict: str
    short: str
    reasons: list[str]


def percent(value: float) -> str:
    return "" if isnan(value) else f"{value:.1%}"


def figures(finding: Finding) -> dict[str, str]:
    """Return a finding's figures as text. Those with no interval are distances, and not shares."""
    form = "{:.3f}".format if isnan(finding.low) and finding.test != RULES else percent
    value, control = ("" if isnan(v) else form(v) for v in (finding.value, finding.control))
    interval = "" if isnan(finding.low) else f"{finding.low:.0%} to {finding.high:.0%}"
    return {"result": value, "95% interval": interval, "control": control}


def worst_off(finding: Finding) -> str:
    """Say how the worst-off person fared, if that is more than chance does to somebody."""
    if finding.verdict != LEAK or finding.test == OWN_VALUES:
        return ""
    if not finding.worst > max(finding.worst_control, finding.value):
        return ""
    return f"For the worst-off person it is {finding.worst:.0%}."


def having(findings: Sequence[Finding], *verdicts: str) -> list[Finding]:
    return [f for f in findings if f.verdict in verdicts]


def headline(audit: Contents) -> tuple[str, str]:
    """Return the overall verdict, and a sentence or two that give it."""
    verdict, sentence = _without_an_insider(audit)
    if audit.shows_to_an_insider and _about_membership(audit).verdict != LEAK:
        return SLIGHT if verdict == CLEAR else verdict, f"{sentence} {_TO_AN_INSIDER}"
    return verdict, sentence


def _without_an_insider(audit: Contents) -> tuple[str, str]:
    rows, members = _about_rows(audit), _about_membership(audit)
    table = "This synthetic table" if audit.synthetic else "This table"
    if rows.verdict == LEAK:
        count = len(having(audit.findings, LEAK))
        attacks = f"{count} attacks" if count > 1 else "1 attack"
        return LEAK, f"{table} leaks: {attacks} succeeded. Do not publish it as it is."
    if members.verdict == LEAK:
        return LEAK, f"{table} leaks who took part. Publish it only if that is no secret."
    if members.verdict == NOT_TESTED:
        return UNCLEAR, "This audit is incomplete: the main risk, who took part, was not tested."
    if UNCLEAR in (rows.verdict, members.verdict):
        what = "it shows who took part" if members.verdict == UNCLEAR else "people can be named"
        return UNCLEAR, f"This audit is incomplete: it could not tell whether {what}."
    sentence = f"No serious leak was found in {table.lower()}."
    if SLIGHT in (rows.verdict, members.verdict):
        return SLIGHT, f"{sentence} A slight one was."
    return CLEAR, sentence


def answers(audit: Contents) -> list[Answer]:
    """Return the three things that a reader must not miss."""
    return [_about_rows(audit), _about_membership(audit), _about_use(audit)]


def _claim(finding: Finding) -> str:
    """Return what a figure says, as a clause."""
    value, test = percent(finding.value), finding.test
    if test in (EXACT, NEAR):
        return f"{value} of the released rows are {test.lower()} of real ones"
    if test == NEAR_PEOPLE:
        return f"{value} of the released people are near copies of real ones"
    if test == STRETCHES:
        return f"{value} of the released people have a stretch of a real person's series"
    if test == OWN_VALUES:
        return f"{value} of the people have their name, or a value of their own, in the table"
    how, _, attribute = test.partition(": ")
    subject = f"A person's {attribute} was" if attribute else "The right person was"
    return f"{subject} {how.lower()}{',' * (',' in how)} {value} of the time"


def _about_rows(audit: Contents) -> Answer:
    question, risks = "Can a row be tied to a person?", audit.of_risk(False)
    verdict = LEAK if having(risks, LEAK) else SLIGHT if having(risks, SLIGHT) else CLEAR
    reasons = ["No copy of a real row or person, and no name or personal value, was found."]
    if verdict != CLEAR:
        successful = sorted(having(risks, verdict), key=lambda f: f.test.endswith(SOURCES))
        reasons = [
            f"{_claim(f)}, against {f.control:.1%} with no leak."
            + f" {worst_off(f)}" * f.note.endswith(STANDS_OUT)
            for f in successful[:_MOST_CLAIMS]
        ]
        more = len(successful) - _MOST_CLAIMS
        reasons += [f"{more} more of the attacks below found as much."] * (more > 0)
    ran, open_ = having(risks, CLEAR, SLIGHT, LEAK), having(risks, UNCLEAR, NOT_TESTED)
    naming = [f for f in risks if f.test == naming_test(1, SOURCES[1])]
    if verdict != LEAK and (having(naming, UNCLEAR, NOT_TESTED) or 2 * len(open_) > len(ran)):
        unknown = f"{len(open_)} of {len(risks)} tests gave no answer. They are listed below."
        return Answer(question, UNCLEAR, "Not known.", [unknown, *reasons * (verdict == SLIGHT)])
    if verdict != LEAK and open_:
        reasons.append(f"{len(open_)} of {len(risks)} tests gave no answer.")
    if audit.synthetic and verdict != LEAK:
        reasons.insert(0, "The rows are synthetic: none is a measurement of a real person.")
    return Answer(question, verdict, {LEAK: "Yes.", SLIGHT: "Hardly."}.get(verdict, _NO), reasons)


def _about_membership(audit: Contents) -> Answer:
    question, risks = "Can a participant be told from others?", audit.of_risk(True)
    by_name, reasons = {f.test: f for f in risks if f.verdict != NOT_TESTED}, []
    for test, who in (
        (FROM_THE_TABLE, "An attacker with the table and rows of a person"),
        (MEMBERSHIP, "One who also has data of similar people" if len(by_name) > 1 else "It"),
    ):
        if auc := by_name.get(test):
            reasons.append(
                f"{who} tells a participant from an outsider {auc.value:.0%} of the time "
                f"({auc.low:.0%} to {auc.high:.0%}), where chance gives {auc.control:.0%}."
            )
        if caught := by_name.get(test + FOUND):
            reasons[-1] += f" They find {caught.value:.0%} of the participants at few false alarms."
    if insider := audit.insider:
        reasons.append(
            f"An insider, who knows all the other participants, is right {insider.value:.0%} of "
            f"the time ({insider.low:.0%} to {insider.high:.0%})."
        )
    if audit.bound is not None:
        reasons.append(
            "Differential privacy proves that no attacker can pass {:.1%}, or find more than "
            "{:.1%} at 1% false alarms.".format(*map(rounded_up, audit.bound))
        )
    elif by_name and not insider:
        reasons.append(
            "An insider who knows the other participants was not tried, and may tell for certain. "
            "Only differential privacy stops them."
        )
    if having(risks, LEAK):
        return Answer(question, LEAK, "Yes.", reasons)
    by_insider = " By an insider, yes." * audit.shows_to_an_insider
    if having(risks, SLIGHT):
        return Answer(question, SLIGHT, f"A little better than by chance.{by_insider}", reasons)
    if not by_name:
        why = [f"This is the main risk of a released table. {f.note}" for f in risks[:1]]
        return Answer(question, NOT_TESTED, "Not tested.", why + reasons)
    if having(risks, UNCLEAR):
        return Answer(question, UNCLEAR, f"Too few people to tell.{by_insider}", reasons)
    if by_insider:
        return Answer(question, SLIGHT, by_insider.lstrip(), reasons)
    return Answer(question, CLEAR, _NO, reasons)


def _about_use(audit: Contents) -> Answer:
    uses, reasons = {f.test: f for f in audit.findings if f.section != RISK}, []
    made = {test: f for test, f in uses.items() if f.verdict != NOT_TESTED}
    if accuracy := made.get(ACCURACY):
        reasons.append(
            f"A model trained on it is right for {accuracy.value:.1%} of new people's real rows. "
            f"Trained on the real rows, it is right for {accuracy.control:.1%}."
        )
    if distance := made.get(DISTANCE):
        reasons.append(
            f"Its columns lie {distance.value:.3f} from the real ones, where two halves of the "
            f"real people lie {distance.control:.3f} apart."
        )
    differing = [f for f in having(audit.findings, DIFFERS) if f.test != RULES]
    lost = any(LOST in f.note for f in uses.values())
    if lost:
        reasons.append(f"{LOST}: a test between people may find an effect that is not there.")
    elif differing:
        kinds = (f.test.removeprefix("Error of ") for f in differing)
        reasons.append(f"It does not keep {', or '.join(kinds)}.")
    elif STRUCTURE not in uses and VARIANCE in made:
        reasons.append("It keeps how people differ, and how each varies.")
    if RULES in made and made[RULES].verdict == DIFFERS:
        reasons.append(f"{made[RULES].value:.0%} of its rows break a rule that real rows keep.")
    if audit.estimates is not None:
        real, released = audit.estimates["real"], audit.estimates["released"]
        inside = released.between(audit.estimates["real_low"], audit.estimates["real_high"])
        reasons.append(f"{inside.sum()} of your {len(real)} estimates lie in the real intervals.")
        counts = conclusions(audit.estimates).value_counts()
        reasons.append(f"Conclusions: {', '.join(f'{n} {what}' for what, n in counts.items())}.")
    if not distance:
        short = "Not measured."
    elif distance.value > max(2 * distance.control, 0.1):
        short = "Little: its columns are unlike the real ones."
    elif lost or VARIANCE not in made:
        short = "Analyses of rows, and not of people."
    else:
        short = (
            "Analyses of rows, and some of people." if differing else "Analyses of rows and people."
        )
    return Answer("What is the table good for?", MEASURED, short, reasons)
