"""scikit-learn estimators whose features hide who, or where, the data came from."""

from . import datasets, metrics
from ._adapter.estimator import GroupAdapter
from ._adapter.personal import PersonalClassifier
from ._anonymizer.estimator import Anonymizer
from ._estimators.classifier import InvariantClassifier
from ._estimators.fair import FairClassifier
from ._estimators.methods import (
    AFLClassifier,
    AMClassifier,
    APMClassifier,
    CORALClassifier,
    CrossGradClassifier,
    RevGradClassifier,
)
from ._estimators.regressor import AFLRegressor, APMRegressor, InvariantRegressor
from ._fairness.threshold import FairThresholdClassifier
from ._public import publish as _publish
from ._surrogate.estimator import SurrogateAnonymizer
from ._surrogate.publishing import Release
from ._version import __version__
from .model_selection import InvariantSearchCV

__all__ = [
    "AFLClassifier",
    "AFLRegressor",
    "AMClassifier",
    "APMClassifier",
    "APMRegressor",
    "Anonymizer",
    "CORALClassifier",
    "CrossGradClassifier",
    "FairClassifier",
    "FairThresholdClassifier",
    "GroupAdapter",
    "InvariantClassifier",
    "InvariantRegressor",
    "InvariantSearchCV",
    "PersonalClassifier",
    "Release",
    "RevGradClassifier",
    "SurrogateAnonymizer",
    "__version__",
    "datasets",
    "metrics",
]
_publish(globals())
