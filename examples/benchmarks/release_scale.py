"""CPU time and peak memory of SurrogateAnonymizer beside SDV's Gaussian copula.

python -m venv sdv && sdv/bin/pip install "sdv>=2" psutil
python examples/benchmarks/release_scale.py --sdv sdv/bin/python

The table has 100 float32 columns, and SDV fits one copula for each of its 5 labels, with normal
marginals, which are far faster than its default. Each case has a process of its own.
"""

import json
import subprocess
import sys
from pathlib import Path

from common import parser


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sdv", help="the Python of an environment that has SDV")
    options.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    options.add_argument("--cohort", action="store_true", help="CohortSynthesizer, on 20 columns")
    args = options.parse_args()
    cases = [
        (sys.executable, "ours", keep) for keep in ("label", "signal")[: 1 if args.quick else 2]
    ]
    cases += [(args.sdv, "sdv", "norm")] if args.sdv else []
    cases = [(sys.executable, "cohort", "day")] if args.cohort else cases
    for n_rows in [1000] if args.quick else args.rows:
        for python, *case in cases:
            command = [python, Path(__file__).with_name("release_case.py"), *case, str(n_rows)]
            printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
            figures = json.loads(printed.splitlines()[-1])
            found = ", ".join(f"{name} {value:.1f}" for name, value in figures.items())
            print(f"{n_rows:>9,} rows, {' '.join(case)}: {found}", flush=True)


if __name__ == "__main__":
    main()
