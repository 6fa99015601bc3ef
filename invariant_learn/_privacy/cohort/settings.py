"""What a model of a cohort is told besides the table."""

from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Settings:
    """The estimator's checked parameters. Nothing here was computed from the rows.

    The columns that it names are in the table. ``seed`` must not seed any noise of a proof.
    """

    time_column: Any
    person_columns: list[Any] | None  # None if they are to be found
    rules: Any
    identifiers: Any
    min_people: int
    seed: int
    device: torch.device
    verbose: bool
