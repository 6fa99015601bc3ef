"""What both fair classifiers are asked for, and how they account for what they reached."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._base.sklearn_api import fraction, one_of
from .._base.warnings import warn_result
from .._stats.rates import CONSTRAINTS
from .choice import DEFAULT_LEVEL, Candidates

PARAMETERS = """constraint : str, default="demographic_parity"
        Equal rates of each predicted class over all rows, or among the rows of each true label
        ("equalized_odds"); or equal recall of ``pos_label`` ("equal_opportunity").
    max_gap : float, default=0.02
        The largest allowed difference in rate between two groups; see
        `invariant_learn.metrics.fairness_gap`. The fit aims one standard error inside it, and
        no lower than half of it. A warning says if it was not met, or cannot be confirmed.
    confidence : float, optional
        Keep a model whose true gap is within ``max_gap`` with this probability. If there is
        none, a warning says how many rows or people it would take, and the gap is made as small
        as it can. Rows count as independent unless ``fit`` gets ``people``.
    pos_label : label, optional
        The favourable label, for equal opportunity. Labels of 0 and 1 need none."""


class GapTarget:
    """Chooses among measured candidates by ``max_gap`` and ``confidence``."""

    max_gap: float
    confidence: float | None

    _target_saved: ClassVar[dict[str, Any]] = {"_candidates": Candidates} | dict.fromkeys(
        ["gap_", "gap_interval_", "_rule", "_target"], Any
    )
    _target_constraints: ClassVar[dict[str, list[Any]]] = {
        "constraint": [one_of(*CONSTRAINTS)],
        "max_gap": [fraction("both")],
        "confidence": [fraction("neither"), None],
        "pos_label": [str, int, float, np.generic, None],
    }

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        cls.__doc__ = cls.__doc__ and cls.__doc__.replace("<target>", PARAMETERS)

    def _choice(self, candidates: Candidates, rows: str = "rows") -> dict[str, Any]:
        """Return the fitted attributes of the best candidate. ``rows`` names those measured."""
        target = self.max_gap, self.confidence
        rule = candidates.choose(*target)
        if shortfall := candidates.shortfall(rule, *target, rows):
            warn_result(shortfall)
        interval = candidates[rule].interval(self.confidence or DEFAULT_LEVEL)
        found = {"gap_": candidates[rule].gap, "gap_interval_": interval}
        return found | {"_candidates": candidates, "_rule": rule, "_target": target}

    @property
    def rates_(self) -> pd.DataFrame:
        check_is_fitted(self)
        held = vars(self)
        if held["_candidates"] is None:
            raise AttributeError("This model was saved before rates_ existed. Fit it again.")
        return held["_candidates"].table(held["_rule"], held["_target"][1])
