"""Speech clips: reading them, mixing noise in, and MFCC."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import wavfile
from sklearn.utils import Bunch

from .._base.extras import require
from ._folders import Folder, find, reading

_RATE = 16_000
_COMMANDS = ("yes", "no", "up", "down", "left", "right", "on", "off", "stop", "go")


def _as_float(samples: Any) -> np.ndarray:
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


def read_speech_commands(folder: Folder, *, words: Sequence[str] = _COMMANDS) -> Bunch:
    """Read Speech Commands: ``<word>/<speaker>_nohash_<n>.wav``.

    Parameters
    ----------
    folder : path
        The folder that holds one folder for each word.
    words : sequence of str
        The words to read. The default is the ten commands.

    Returns
    -------
    Bunch
        ``data`` (clips, 16000) as int16, padded with silence to one second, ``target``,
        ``groups`` (the speaker), ``sample_rate``, and ``noises``, a dict of the recordings
        in ``_background_noise_``.
    """
    layout = "{0}/<speaker>_nohash_<n>.wav (or choose others with words=)"
    files = [path for w in words for path in find(folder, f"{w}/*_nohash_*.wav", layout.format(w))]
    data = np.zeros((len(files), _RATE), dtype=np.int16)
    for row, path in zip(data, files, strict=True):
        clip = _read_wave(path)[:_RATE]
        row[: len(clip)] = clip
    noises = sorted(Path(folder).expanduser().glob("_background_noise_/[!.]*.wav"))
    return Bunch(
        data=data,
        target=np.array([path.parent.name for path in files]),
        groups=np.array([path.name.partition("_nohash_")[0] for path in files]),
        sample_rate=_RATE,
        noises={path.stem: _read_wave(path) for path in noises},
    )


def _read_wave(path: Path) -> np.ndarray:
    with reading(path, "a mono 16-bit WAVE file at 16 kHz"):
        rate, samples = wavfile.read(path)
        if (rate, samples.dtype, samples.ndim) != (_RATE, np.int16, 1):
            raise ValueError(f"found {samples.dtype} of shape {samples.shape} at {rate} Hz")
    return samples
