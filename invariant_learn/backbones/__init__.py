"""Encoders to pass as ``backbone=``. Each finds its input size from the first batch."""

from .._base.saving import publish
from ._convolutional import ImageCNN, SensorCNN, SpeechCNN

__all__ = ["ImageCNN", "SensorCNN", "SpeechCNN"]
publish(globals())
