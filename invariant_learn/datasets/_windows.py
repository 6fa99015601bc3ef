"""Cut recordings into windows, and describe each window with a few statistics."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from .._warnings import warn_data

_BAND_EDGES = (1, 3, 6, 10, 16, 32)  # the first FFT bin of each band of power
_FLOOR = 1e-8  # keeps the logarithm of a flat channel finite
_MOST_MISSING = 0.25  # the largest share of a channel's samples in a window that is interpolated


def _array(values: Any, if_ragged: str) -> np.ndarray:
    """Return samples as an array in which a missing one is NaN."""
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(float), np.nan)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(if_ragged) from error
    if array.dtype != object:
        return array
    if array.size and np.ndim(array.flat[0]):
        raise ValueError(if_ragged)
    return np.where(pd.isna(array), np.nan, array).astype(float)


def _fill_gaps(windows: np.ndarray) -> None:
    """Interpolate samples that are not finite, in place, where a channel has few of them."""
    missing = ~np.isfinite(windows)
    share, time = missing.mean(2), np.arange(windows.shape[2])
    lost = share > _MOST_MISSING
    for where in zip(*np.nonzero((share > 0) & ~lost), strict=True):
        present = ~missing[where]
        windows[where] = np.interp(time, time[present], windows[where][present])
    if lost.any():
        windows[lost] = np.nan
        warn_data(
            f"In {lost.any(1).sum():,} of {len(windows):,} windows a channel is missing more than "
            "a quarter of its samples, so its features are NaN there. Drop those windows, or let "
            "the estimator impute them."
        )


def make_windows(recording: Any, size: int, stride: int | None = None) -> np.ndarray:
    """Cut one recording into windows. Samples after the last whole window are dropped.

    Parameters
    ----------
    recording : array-like of shape (time, channels) or (time,)
    size : int
        Samples in a window.
    stride : int, optional
        Samples from one window's start to the next. The default is ``size``: windows that
        overlap share samples, which lets a probe match them across its split.

    Returns
    -------
    ndarray of shape (windows, channels, size)

    Examples
    --------
    >>> make_windows(np.zeros((300, 6)), 128).shape
    (2, 6, 128)
    """
    recording = _array(
        recording,
        "make_windows takes one recording, and got several of different lengths. Cut each on its "
        "own, and join them: np.concatenate([make_windows(r, size) for r in recordings]).",
    )
    if recording.ndim == 1:
        recording = recording[:, None]
    if recording.ndim != 2:
        raise ValueError(f"A recording has the shape (time, channels), not {recording.shape}.")
    stride = size if stride is None else stride
    if size < 1 or stride < 1:
        raise ValueError(f"size and stride must be at least 1, got {size} and {stride}.")
    if len(recording) < size:
        return np.empty((0, recording.shape[1], size), dtype=recording.dtype)
    return sliding_window_view(recording, size, axis=0)[::stride].copy()


def window_features(windows: Any, channels: Sequence[str] | None = None) -> pd.DataFrame:
    """Return a table of statistics, one row for each window.

    Each channel gives its mean, log standard deviation, minimum, first and third quartile
    and maximum, and its log power in the FFT bins 1-2, 3-5, 6-9, 10-15, 16-31 and from 32
    up, as far as the window has such bins. Missing samples are interpolated. A channel
    that misses more than a quarter of a window gets NaN there, with a warning.

    Parameters
    ----------
    windows : array-like of shape (windows, channels, time)
    channels : sequence of str, optional
        Names for the channels.

    Examples
    --------
    >>> window_features(np.ones((2, 1, 128)), ["ax"]).columns[:3].tolist()
    ['ax_mean', 'ax_log_std', 'ax_min']
    """
    windows = _array(
        windows,
        "The windows differ in length or in channels. Cut them to one size with make_windows.",
    ).astype(np.float64)
    if windows.ndim != 3:
        raise ValueError(f"windows must be (windows, channels, time), not {windows.shape}.")
    names = [f"c{i}" for i in range(windows.shape[1])] if channels is None else list(channels)
    if len(names) != windows.shape[1]:
        raise ValueError(f"Got {len(names)} names for {windows.shape[1]} channels.")
    _fill_gaps(windows)
    statistics = {"mean": windows.mean(2), "log_std": np.log(windows.std(2) + _FLOOR)}
    for name, quantile in (("min", 0), ("q1", 0.25), ("q3", 0.75), ("max", 1)):
        statistics[name] = np.quantile(windows, quantile, axis=2)
    power = np.abs(np.fft.rfft(windows)) ** 2
    edges = [edge for edge in _BAND_EDGES if edge < power.shape[2]]
    for low, high in pairwise([*edges, power.shape[2]]):
        statistics[f"log_power_{low}_{high - 1}"] = np.log(power[:, :, low:high].sum(2) + _FLOOR)
    columns = [f"{channel}_{statistic}" for statistic in statistics for channel in names]
    return pd.DataFrame(np.hstack(list(statistics.values())), columns=columns, dtype=np.float32)
