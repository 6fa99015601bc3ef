"""Bundled data, synthetic domains, windows, and readers for public data sets."""

from ._bundled import load_watch, make_toy_gaussians
from ._readers import (
    mfcc,
    mix_noise,
    read_image_folders,
    read_opportunity,
    read_speech_commands,
    read_uci_har,
    read_usc_had,
    rotate_images,
)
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
