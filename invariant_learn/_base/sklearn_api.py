"""What the estimators and scorers share in order to behave as scikit-learn's do.

That is the constraints on parameters, what a search needs to know about a scorer, and `commit`.
Every use of scikit-learn's private API is here, so that an upgrade has one place to break.
"""

import copy
import inspect
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.metrics._scorer import _PassthroughScorer
from sklearn.utils import _safe_indexing
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.metadata_routing import MetadataRequest

from .routing import takes

take_rows = _safe_indexing

# Constraints for an estimator's ``_parameter_constraints``.
COUNT = Interval(Integral, 1, None, closed="left")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
ESTIMATOR = [HasMethods(["fit", "get_params"])]
GROUP_COLUMN = [str, Integral, list, tuple, None]
RANDOM_STATE = ["random_state", np.random.Generator]


def fraction(closed: str) -> Interval:
    """Return the constraint for a number between 0 and 1."""
    return Interval(Real, 0, 1, closed=closed)


def one_of(*options: str) -> StrOptions:
    """Return the constraint for a choice among strings."""
    return StrOptions(set(options))


def validate(estimator: Any) -> None:
    """Check an estimator's parameters against its ``_parameter_constraints``."""
    estimator._validate_params()


def is_default_scorer(scorer: Any) -> bool:
    """Say whether a scorer just calls the estimator's ``score``."""
    return isinstance(scorer, _PassthroughScorer)


def scorer_takes_weights(scorer: Any) -> bool:
    """Say whether ``GridSearchCV`` would give this scorer the sample weights."""
    if hasattr(scorer, "_accept_sample_weight"):
        return scorer._accept_sample_weight()
    return "sample_weight" in inspect.signature(scorer).parameters


def knowing_classes(scorer: Any, model: Any) -> Any:
    """Tell a scorer of probabilities the model's classes, as the scored rows may lack some."""
    function = getattr(scorer, "_score_func", None)
    if function is None or scorer._response_method == "predict" or "labels" in scorer._kwargs:
        return scorer
    if "labels" not in inspect.signature(function).parameters or not hasattr(model, "classes_"):
        return scorer
    scorer = copy.copy(scorer)
    scorer._kwargs = scorer._kwargs | {"labels": model.classes_}
    return scorer


class GroupScorer:
    """The base of scorers that need the groups of the scored rows.

    ``make_scorer`` cannot pass those on by default, so this asks metadata routing for them.
    """

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for the groups of the scored rows, and for their weights if those count."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="groups", alias=True)
        if self._accept_sample_weight():
            request.score.add_request(param="sample_weight", alias=True)
        return request

    def _accept_sample_weight(self) -> bool:
        """Tell a search that runs without routing whether to pass its weights."""
        return takes(self, "__call__", "sample_weight")


def commit(estimator: Any, /, **fitted: Any) -> None:
    """Set an estimator's fitted attributes, all at once.

    A fit calls this last, when nothing can fail any more, so a failed fit changes nothing. The
    public attributes of an earlier fit are removed. Private ones stay, so pass them every time.
    """
    parameters = estimator.get_params(deep=False)
    for name in [n for n in vars(estimator) if n.endswith("_") and n not in parameters]:
        del vars(estimator)[name]
    vars(estimator).update(fitted)


def outputs_pandas(transformer: Any) -> bool:
    """Say whether ``set_output`` or scikit-learn's configuration asks for DataFrames."""
    return _get_output_config("transform", transformer)["dense"] == "pandas"
