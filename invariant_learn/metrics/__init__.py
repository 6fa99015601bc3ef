"""Measure what features, or any fitted transformer, still say about the groups."""

from .._public import publish
from ._audit.findings import Finding
from ._audit.result import ReleaseAudit
from ._audit.run import audit_release
from ._certificate import Certificate, certify_codes
from ._fairness import FairnessScorer, fairness_gap, group_rates
from ._report import Attack, InvarianceReport
from ._scenarios import invariance_report
from ._score import InvarianceScorer, invariance_score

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
    "group_rates",
    "invariance_report",
    "invariance_score",
]
publish(globals())
