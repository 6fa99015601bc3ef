"""An audit's findings in plain words, for the terminal and the page alike."""

from collections.abc import Sequence
from math import isnan

from .copies import EXACT, NEAR
from .findings import CLEAR, LEAK, MEASURED, NOT_TESTED, RISK, SLIGHT, STANDS_OUT, UNCLEAR, Finding
from .linking import SOURCES, naming_test
from .lookalikes import NEAR_PEOPLE, STRETCHES
from .membership import FOUND, MEMBERSHIP
from .values import OWN_VALUES

NEVER_TESTED = (
    "Attackers other than those listed, and linking to outside data. An attack that fails shows "
    "only that this attack fails.",
    "Differential privacy, or any legal test of anonymity. This audit claims neither.",
)


def percent(value: float) -> str:
    return "" if isnan(value) else f"{value:.1%}"


def figures(finding: Finding) -> dict[str, str]:
    """Return a finding's figures as text. Those with no interval are distances, and not shares."""
    if isnan(finding.low):
        value, control = ("" if isnan(v) else f"{v:.3f}" for v in (finding.value, finding.control))
        return {"result": value, "95% interval": "", "control": control, "worst-off (control)": ""}
    return {
        "result": percent(finding.value),
        "95% interval": f"{finding.low:.0%} to {finding.high:.0%}",
        "control": percent(finding.control),
        "worst-off (control)": f"{finding.worst:.0%} ({finding.worst_control:.0%})",
    }


def having(findings: Sequence[Finding], *verdicts: str) -> list[Finding]:
    return [f for f in findings if f.section == RISK and f.verdict in verdicts]


def headline(findings: Sequence[Finding]) -> tuple[str, str]:
    """Return the overall verdict, and a sentence that gives it."""
    if leaks := having(findings, LEAK):
        found = f"{len(leaks)} attacks" if len(leaks) > 1 else "1 attack"
        return LEAK, f"This table leaks: {found} succeeded. Do not publish it as it is."
    if naming_test(1, SOURCES[1]) not in [f.test for f in having(findings, CLEAR, SLIGHT)]:
        return UNCLEAR, "This audit is incomplete: it could not test whether people can be named."
    ran, open_ = len(having(findings, CLEAR, SLIGHT)), len(having(findings, UNCLEAR, NOT_TESTED))
    if 2 * open_ > ran:
        return UNCLEAR, f"This audit is incomplete: {open_} of {ran + open_} tests gave no answer."
    sentence = f"No serious leak was found by {ran} attacks."
    if slight := len(having(findings, SLIGHT)):
        sentence += f" {slight} of them found a slight one."
    if open_:
        sentence += f" {open_} more gave no answer."
    return SLIGHT if slight else UNCLEAR if open_ else CLEAR, sentence


def _claim(finding: Finding) -> str:
    """Return what a figure says, as a clause."""
    value, test = percent(finding.value), finding.test
    if test.endswith(FOUND):
        return f"{value} of the participants were found with few false alarms"
    if test.startswith(MEMBERSHIP):
        return f"a person who took part was told from one who did not {value} of the time"
    if test in (EXACT, NEAR):
        return f"{value} of the released rows are {test.lower()} of real ones"
    if test == NEAR_PEOPLE:
        return f"{value} of the released people are near copies of real ones"
    if test == STRETCHES:
        return f"{value} of the released people have a stretch of a real person's series"
    if test == OWN_VALUES:
        return f"{value} of the people have a released label or value that is theirs alone"
    how, _, attribute = test.partition(": ")
    subject = f"a person's {attribute} was" if attribute else "the right person was"
    return f"{subject} {how.lower()}{',' * (',' in how)} {value} of the time"


def summary(findings: Sequence[Finding]) -> list[str]:
    """Return the findings that a reader must not miss."""
    said = [
        f"{title}: {_claim(f)}, against {f.control:.1%} with no leak."
        + f" For the worst-off person it was {f.worst:.0%}." * f.note.endswith(STANDS_OUT)
        for title, verdict in (("Leak", LEAK), ("Slight leak", SLIGHT))
        for f in having(findings, verdict)
    ]
    naming = [f for f in findings if f.test.endswith(SOURCES)]
    if having(naming, CLEAR) and not having(naming, LEAK, SLIGHT):
        said.append(
            "The values in a person's rows named them no more often than if the rows of each "
            "label had been dealt out at random."
        )
    accuracy = findings[0]
    if accuracy.verdict == MEASURED:
        said.append(
            f"A model trained on released rows is right for {accuracy.value:.1%} of new people's "
            f"real rows. Trained on the real rows, it is right for {accuracy.control:.1%}."
        )
    said += [
        f"Too few people or rows to tell: {_claim(f)}, but the truth may be anything from "
        f"{f.low:.0%} to {f.high:.0%}. With no leak it is {f.control:.0%}."
        for f in having(findings, UNCLEAR)
    ]
    if missing := [f.test for f in findings if f.verdict == NOT_TESTED]:
        said.append(f"Not tested: {'; '.join(missing)}.")
    return said
