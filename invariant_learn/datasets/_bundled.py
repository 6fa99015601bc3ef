"""Data that needs no download: the paper's toy Gaussians, and a table of smartwatch exercises."""

from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch


def make_toy_gaussians(
    n_per_group: int = 500, *, sigma: float = 0.2, random_state: Any = None
) -> Bunch:
    """Draw three groups of points around (sin(i pi/3), cos(i pi/3)), i = 1, 2, 3.

    Returns
    -------
    Bunch
        ``data`` of shape (3 * n_per_group, 2), and ``groups`` from 0 to 2.

    Examples
    --------
    >>> make_toy_gaussians(10, random_state=0).data.shape
    (30, 2)
    """
    groups = np.repeat(np.arange(3), n_per_group)
    angle = (groups + 1) * np.pi / 3
    means = np.column_stack([np.sin(angle), np.cos(angle)])
    data = np.random.default_rng(random_state).normal(means, sigma)
    return Bunch(data=data.astype(np.float32), groups=groups)


def load_watch(*, as_frame: bool = False) -> Bunch:
    """Load 1,833 windows of ten people doing seven shoulder exercises with a smartwatch.

    Each row holds the `window_features` of 128 samples at 50 Hz, unscaled, and windows do
    not overlap. The recordings are by Burns et al. 2018 (arXiv:1802.01489), under the BSD
    licence in ``DESCR``.

    Parameters
    ----------
    as_frame : bool, default=False
        Return pandas objects, and everything in one table as ``frame``.

    Returns
    -------
    Bunch
        ``data`` (1833, 72), ``target`` (the exercise), ``groups`` (the wearer),
        ``recordings`` (the trial of each row), ``feature_names``, ``frame`` and ``DESCR``.

    Examples
    --------
    >>> load_watch().data.shape
    (1833, 72)
    """
    folder = files(__package__) / "data"
    with (folder / "watch.npz").open("rb") as file, np.load(file) as stored:
        watch = Bunch(**stored, frame=None)
    watch.feature_names = watch.feature_names.tolist()
    watch.DESCR = (folder / "watch_notice.txt").read_text(encoding="utf-8")
    if as_frame:
        watch.data = pd.DataFrame(watch.data, columns=watch.feature_names)
        watch.frame = watch.data.copy()
        for key, name in (("target", "exercise"), ("groups", "user"), ("recordings", "recording")):
            watch[key] = watch.frame[name] = pd.Series(watch[key], name=name)
    return watch
