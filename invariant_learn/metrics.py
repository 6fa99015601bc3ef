"""Measure what features, or any fitted transformer, still say about the groups."""

from ._audit.findings import Finding
from ._audit.result import ReleaseAudit
from ._audit.run import audit_release
from ._base.saving import publish
from ._codes.certificate import Certificate, certify_codes
from ._fairness.measures import FairnessScorer, fairness_gap, group_errors, group_rates
from ._probe.report import Attack, InvarianceReport
from ._probe.scenarios import InvarianceScorer, invariance_report, invariance_score

__all__ = [
    "Attack",
    "Certificate",
    "FairnessScorer",
    "Finding",
    "InvarianceReport",
    "InvarianceScorer",
    "ReleaseAudit",
    "audit_release",
    "certify_codes",
    "fairness_gap",
    "group_errors",
    "group_rates",
    "invariance_report",
    "invariance_score",
]
publish(globals())
