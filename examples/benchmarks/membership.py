"""What the audit finds of who took part, in a table from SurrogateAnonymizer.

python examples/benchmarks/membership.py sets --data data   # the wearable tables
python examples/benchmarks/membership.py shape              # made-up studies, by their shape
"""

import warnings
from time import process_time
from typing import Any

import numpy as np
from common import WEARABLE, load, parser

from invariant_learn import SurrogateAnonymizer
from invariant_learn.exceptions import PrivacyWarning

SHAPES = [(20, 3), (20, 10), (100, 5), (100, 23), (500, 5)]  # people and columns


def report(name: str, *study: Any) -> None:
    release, start = SurrogateAnonymizer(max_epochs=1).fit(*study).release(*study), process_time()
    findings = release.audit.to_frame().query("test.str.startswith('Membership')")
    informed, found, plain, _ = findings["value"]
    print(
        f"{name}: AUC {plain:.2f} from the table alone, {informed:.2f} with similar people, who "
        f"find {found:.0%}; the audit took {process_time() - start:.0f} s",
        flush=True,
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("part", choices=["sets", "shape"])
    given, rng = options.parse_args(), np.random.default_rng(0)
    warnings.simplefilter("ignore", PrivacyWarning)
    if given.part == "sets":
        for name in WEARABLE:
            report(name, *load(name, given.data))
        return
    for n_people, n_columns in SHAPES[:1] if given.quick else SHAPES:
        people = np.arange(n_people).repeat(20)
        levels = rng.normal(size=(n_people, n_columns))[people]
        each = n_columns * (n_columns + 3) / 2 / n_people
        name = f"{n_people} people, {n_columns} columns, {each:.2f} statistics each"
        report(name, rng.normal(levels), 0 * people, people)


if __name__ == "__main__":
    main()
