"""scikit-learn estimators whose features hide who, or where, the data came from."""

from . import datasets, exceptions, metrics
from ._adapter.estimator import GroupAdapter
from ._adapter.personal import PersonalClassifier, PersonalRegressor
from ._base.saving import publish as _publish
from ._codes.estimator import Anonymizer
from ._fairness.network import FairClassifier
from ._fairness.threshold import FairThresholdClassifier
from ._network.apm import APMClassifier, APMRegressor
from ._network.baselines import (
    AFLClassifier,
    AFLRegressor,
    AMClassifier,
    CORALClassifier,
    CrossGradClassifier,
    RevGradClassifier,
)
from ._network.classifier import InvariantClassifier
from ._network.regressor import InvariantRegressor
from ._synthesis.cohort.estimator import CohortSynthesizer
from ._synthesis.release import Release
from ._synthesis.surrogate.estimator import SurrogateAnonymizer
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
    "CohortSynthesizer",
    "CrossGradClassifier",
    "FairClassifier",
    "FairThresholdClassifier",
    "GroupAdapter",
    "InvariantClassifier",
    "InvariantRegressor",
    "InvariantSearchCV",
    "PersonalClassifier",
    "PersonalRegressor",
    "Release",
    "RevGradClassifier",
    "SurrogateAnonymizer",
    "__version__",
    "datasets",
    "exceptions",
    "metrics",
]
_publish(globals())
