"""Run tasks in parallel into one tidy file, skipping those that it already holds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed
from settings import Options
from tqdm import tqdm

Row = dict[str, Any]
COLUMNS = ["experiment", "dataset", "domain", "method", "weight", "seed", "steps", "step"]
COLUMNS += ["metric", "value", "task"]


@dataclass(frozen=True)
class Task:
    """A call of ``function(options, **key)``. The key's entries become columns of its rows."""

    experiment: str
    function: Callable[..., Iterable[Row]]
    key: Row

    @property
    def name(self) -> str:
        return "/".join(map(str, [self.experiment, *self.key.values()]))

    def run(self, options: Options) -> pd.DataFrame:
        shared = {"experiment": self.experiment, "task": self.name} | self.key
        rows = [shared | row for row in self.function(options, **self.key)]
        return pd.DataFrame(rows).reindex(columns=COLUMNS)


def read_results(path: Path) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(columns=COLUMNS)
    return pd.read_csv(path, dtype={"domain": str})


def run_tasks(tasks: list[Task], options: Options, path: Path, jobs: int) -> None:
    """Run the tasks that the file at ``path`` lacks, and add each one's rows as it ends."""
    done = set(read_results(path)["task"])
    waiting = [task for task in tasks if task.name not in done]
    print(f"{len(tasks) - len(waiting)} of {len(tasks)} tasks are in {path}")
    finished = Parallel(jobs, return_as="generator_unordered")(
        delayed(task.run)(options) for task in waiting
    )
    for rows in tqdm(finished, total=len(waiting), unit="task"):
        # Written beside the file and renamed, so that a kill never leaves half a task in it.
        earlier = path.read_text(encoding="utf-8") if path.exists() else ""
        added = rows.to_csv(
            header=not earlier, index=False, float_format="%.5g", lineterminator="\n"
        )
        path.with_suffix(".tmp").write_text(earlier + added, encoding="utf-8")
        path.with_suffix(".tmp").replace(path)
