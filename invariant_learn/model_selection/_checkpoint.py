"""Keep each finished pair in a folder, so that a killed search loses none."""

import json
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import sklearn
import torch

from .._base.sklearn_api import is_default_scorer
from .._base.warnings import warn_result
from .._version import __version__
from ._identity import Unknowable, digest
from ._members import Outcome, Pair, SearchSpec


class Checkpoint:
    """One small JSON file for each pair, named by a hash of all that its scores depend on.

    A changed grid reuses the pairs that it shares with the old one; changed data reuses none.
    """

    def __init__(self, folder: Path, spec: SearchSpec) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        versions = [module.__version__ for module in (np, sklearn, torch)] + [__version__]
        settings = [
            sklearn.get_config()[key] for key in ("enable_metadata_routing", "transform_output")
        ]
        data = spec.X, spec.y, spec.groups, spec.sample_weight, spec.people
        scorers = {n: None if is_default_scorer(s) else s for n, s in spec.scorers.items()}
        self.shared = digest((versions, settings, data, scorers, spec.train_score))
        self.models = [digest(spec.model(i)) for i in range(len(spec.candidates))]
        self.splits = [digest(vars(split)) for split in spec.splits]

    @classmethod
    def if_safe(cls, folder: Any, spec: SearchSpec) -> "Checkpoint | None":
        """Return the checkpoint in a folder, unless stale scores could not be told from good."""
        try:
            return None if folder is None else cls(Path(folder), spec)
        except Unknowable as reason:
            warn_result(
                "The checkpoint is not used, since a later run could not tell whether its scores "
                f"still hold: {reason}. Read such data first, and pass it in X or as a parameter."
            )
            return None

    def _path(self, pair: Pair, share: float) -> Path:
        name = digest((self.shared, self.models[pair[0]], self.splits[pair[1]], float(share)))
        return self.folder / f"{name}.json"

    def load(self, pair: Pair, share: float) -> Outcome | None:
        try:
            return Outcome(
                pair, json.loads(self._path(pair, share).read_text(encoding="utf-8")), fitted=True
            )
        except (FileNotFoundError, ValueError):  # a power cut can leave a file empty
            return None

    def store(self, outcome: Outcome, share: float) -> None:
        if outcome.error is None:  # a failure may be the machine's, so it is tried again
            draft = self.folder / f"{uuid4().hex}.tmp"
            draft.write_text(json.dumps(outcome.values), encoding="utf-8")
            draft.replace(self._path(outcome.pair, share))
