"""Pictures, as scikit-learn-style Display classes. They need matplotlib."""

from .._base.public import publish
from ._curves import LeakCurveDisplay, TrainingCurveDisplay
from ._features import FeatureDisplay
from ._tradeoff import TradeoffDisplay

__all__ = ["FeatureDisplay", "LeakCurveDisplay", "TradeoffDisplay", "TrainingCurveDisplay"]
publish(globals())
