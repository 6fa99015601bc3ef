"""Pictures, as scikit-learn-style Display classes. They need matplotlib."""

from .._base.saving import publish
from ._displays import FeatureDisplay, LeakCurveDisplay, TradeoffDisplay, TrainingCurveDisplay

__all__ = ["FeatureDisplay", "LeakCurveDisplay", "TradeoffDisplay", "TrainingCurveDisplay"]
publish(globals())
