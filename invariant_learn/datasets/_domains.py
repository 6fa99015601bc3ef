"""Make the paper's artificial domains: rotated images, and speech with noise mixed in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from sklearn.utils import Bunch

from .._base.extras import require


def rotate_images(images: Any, y: Any, angles: Sequence[float] = (0, 15, 30, 45, 60, 75)) -> Bunch:
    """Make one domain for each angle, in degrees anticlockwise, as MNIST-R does.

    Parameters
    ----------
    images : array-like of shape (n, height, width) or (n, channels, height, width)
    y : array-like of shape (n,)
    angles : sequence of float

    Returns
    -------
    Bunch
        ``data`` (rows, channels, height, width), ``target``, ``groups`` (the angle) and
        ``image_id``. Every image appears at every angle: split by ``image_id`` where rows
        must be independent.

    Examples
    --------
    >>> rotate_images(np.ones((5, 16, 16)), range(5), angles=(0, 30)).data.shape
    (10, 1, 16, 16)
    """
    images, y = np.asarray(images, dtype=np.float32), np.asarray(y)
    if images.ndim not in (3, 4) or len(images) != len(y):
        raise ValueError(
            "Expected images of shape (n, height, width) or (n, channels, height, width) and n "
            f"labels, got {images.shape} and {len(y)}. Reshape flat images first."
        )
    images = images[:, None] if images.ndim == 3 else images
    rotated = [ndimage.rotate(images, a, axes=(2, 3), reshape=False, order=1) for a in angles]
    return Bunch(
        data=np.concatenate(rotated),
        target=np.tile(y, len(angles)),
        groups=np.repeat(angles, len(y)),
        image_id=np.tile(np.arange(len(y)), len(angles)),
    )


def _as_float(samples: Any) -> np.ndarray:
    """Return int16 or float samples as floats between -1 and 1."""
    samples = np.asarray(samples)
    return samples.astype(np.float32) / (2**15 if samples.dtype == np.int16 else 1)


def mix_noise(
    clips: Any, noise: Any, volume: tuple[float, float] = (0.0, 0.1), *, random_state: Any = None
) -> np.ndarray:
    """Add a random stretch of a noise recording to each clip.

    Parameters
    ----------
    clips : array-like of shape (n, samples)
    noise : array-like of shape (more samples,)
        Both at the same rate, as int16 or as floats between -1 and 1.
    volume : (float, float), default=(0.0, 0.1)
        Each clip's noise is multiplied by a number drawn evenly from this range.
    random_state : int or numpy Generator, optional

    Returns
    -------
    ndarray of float32 between -1 and 1

    Examples
    --------
    >>> mix_noise(np.zeros((1, 2)), np.ones(9), volume=(0.5, 0.5)).tolist()
    [[0.5, 0.5]]
    """
    clips, noise = _as_float(clips), _as_float(noise)
    if clips.ndim != 2 or noise.ndim != 1 or len(noise) < clips.shape[1]:
        raise ValueError(
            "Expected clips of shape (n, samples) and one channel of noise at least as long, "
            f"got {clips.shape} and {noise.shape}."
        )
    if max(np.abs(clips).max(), np.abs(noise).max()) > 2:
        raise ValueError("Samples must be int16, or floats between -1 and 1. Scale them first.")
    rng = np.random.default_rng(random_state)
    stretches = np.lib.stride_tricks.sliding_window_view(noise, clips.shape[1])
    added = stretches[rng.integers(len(stretches), size=len(clips))]
    added *= rng.uniform(*volume, size=(len(clips), 1)).astype(np.float32)
    return np.clip(clips + added, -1, 1)


def mfcc(clips: Any, sample_rate: int) -> np.ndarray:
    """Return 40 MFCC for each 30 ms of each clip, as `SpeechCNN` takes them. Needs librosa.

    Parameters
    ----------
    clips : array-like of shape (n, samples)
        As int16 or as floats between -1 and 1.
    sample_rate : int

    Returns
    -------
    ndarray of shape (n, 1, frames, 40)
        One second gives 33 frames.
    """
    librosa, clips = require("librosa", "librosa", "audio"), _as_float(clips)
    if clips.ndim != 2:
        raise ValueError(f"clips must have the shape (n, samples), not {clips.shape}.")
    frame = round(0.03 * sample_rate)
    mel = librosa.feature.melspectrogram(
        y=clips, sr=sample_rate, n_fft=frame, hop_length=frame, center=False, n_mels=40
    )
    # No top_db: it would set every clip's floor by the loudest clip in the call.
    cepstra = librosa.feature.mfcc(S=librosa.power_to_db(mel, top_db=None), n_mfcc=40)
    return np.ascontiguousarray(cepstra.transpose(0, 2, 1)[:, None], dtype=np.float32)
