"""Bundled data, synthetic domains, windows, and readers for public data sets."""

from ._audio import mfcc, mix_noise, read_speech_commands
from ._images import read_image_folders, rotate_images
from ._sensors import read_opportunity, read_uci_har, read_usc_had
from ._toy import make_toy_gaussians
from ._watch import load_watch
from ._windows import make_windows, window_features

__all__ = [
    "load_watch",
    "make_toy_gaussians",
    "make_windows",
    "mfcc",
    "mix_noise",
    "read_image_folders",
    "read_opportunity",
    "read_speech_commands",
    "read_uci_har",
    "read_usc_had",
    "rotate_images",
    "window_features",
]
