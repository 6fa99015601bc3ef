"""Measure what features, or any fitted transformer, still say about the groups."""

from ._base.public import publish
from ._fairness.measures import FairnessScorer, fairness_gap, group_rates
from ._fairness.regression import group_errors
from ._privacy.audit.findings import Finding
from ._privacy.audit.result import ReleaseAudit
from ._privacy.audit.run import audit_release
from ._privacy.codes.certificate import Certificate, certify_codes
from ._probe.report import Attack, InvarianceReport
from ._probe.scenarios import invariance_report
from ._probe.score import InvarianceScorer, invariance_score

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
