"""Rerun the paper's experiments, and draw its figures and table. See docs/paper.md.

python examples/paper/run.py --data data          # everything; stop and restart at will
python examples/paper/run.py table1 --data data   # one experiment
python examples/paper/run.py --quick              # a check on small stand-ins

Each experiment is a module of this folder with three names: DATASETS; tasks(dataset, options),
which yields the fits to run; and report(results, options), which draws its figures and yields
its tables.
"""

import argparse
from importlib import import_module
from pathlib import Path

from data import path_of
from settings import Options
from tasks import read_results, run_tasks

EXPERIMENTS = ("toy", "table1", "figure3", "wearables")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("experiments", nargs="*", help=f"any of {', '.join(EXPERIMENTS)}")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the data folder")
    parser.add_argument("--out", type=Path, help="folder for results.csv, tables and figures")
    parser.add_argument("--only", nargs="+", help="run only these data sets")
    parser.add_argument("--methods", nargs="+", help="run only these methods")
    parser.add_argument("--domains", nargs="+", help="leave out only these domains")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=1, help="seeds for Table 1")
    parser.add_argument("--full", action="store_true", help="the paper's steps and grids")
    parser.add_argument("--quick", action="store_true", help="a few steps on stand-in data")
    parser.add_argument("--report", action="store_true", help="train nothing; redraw the results")
    args = parser.parse_args()
    if set(args.experiments) - set(EXPERIMENTS):
        parser.error(f"choose experiments from {EXPERIMENTS}")
    out = args.out or Path("results", "quick" if args.quick else "full" if args.full else "paper")
    out.mkdir(parents=True, exist_ok=True)
    options = Options(None if args.quick else args.data, out, args.full, args.seeds)
    modules = {name: import_module(name) for name in args.experiments or EXPERIMENTS}

    tasks = []
    for module in () if args.report else modules.values():
        for dataset in module.DATASETS:
            if args.only and dataset not in args.only:
                continue
            if args.quick or dataset == "toy" or path_of(dataset, args.data).exists():
                tasks += module.tasks(dataset, options)
            else:
                print(f"Skipping {dataset}: no {path_of(dataset, args.data)} (see docs/paper.md).")
    for column, wanted in (("method", args.methods), ("domain", args.domains)):
        tasks = [task for task in tasks if not wanted or task.key.get(column) in wanted]
    run_tasks(tasks, options, out / "results.csv", args.jobs)

    results = read_results(out / "results.csv")
    for name, module in modules.items():
        rows = results[results["experiment"] == name]
        for title, table in module.report(rows, options) if len(rows) else ():
            print(f"\n{title}\n{table.to_string()}")


if __name__ == "__main__":
    main()
