"""What the audit finds of who took part, in a released table.

python examples/benchmarks/membership.py sets --data data      # surrogates of the wearable tables
python examples/benchmarks/membership.py shape                 # and of made-up studies, by shape
python examples/benchmarks/membership.py studies --data data   # invented people of published ones
"""

import warnings
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from common import WEARABLE, load, parser
from conclusions import STUDIES

from invariant_learn import CohortSynthesizer, SurrogateAnonymizer
from invariant_learn.exceptions import PrivacyWarning

SHAPES = [(20, 3), (20, 10), (100, 5), (100, 23), (500, 5)]  # people and columns


def report(name: str, model: Any, *study: Any) -> None:
    release, start = model.fit(*study).release(*study), process_time()
    findings = release.audit.to_frame().query("test.str.contains('^Membership|insider')")
    informed, found, plain, _, insider = findings["value"]
    print(
        f"{name}: AUC {plain:.2f} from the table alone, {informed:.2f} with similar people, who "
        f"find {found:.0%}, {insider:.2f} to an insider; audit {process_time() - start:.0f} s",
        flush=True,
    )


def main() -> None:
    options = parser(__doc__)
    options.add_argument("part", choices=["sets", "shape", "studies"])
    given, rng = options.parse_args(), np.random.default_rng(0)
    warnings.simplefilter("ignore", PrivacyWarning)
    surrogates = SurrogateAnonymizer(max_epochs=1)
    if given.part == "studies":
        for name, (time, *_) in STUDIES.items():
            model = CohortSynthesizer(time, group_column="person", random_state=0)
            report(name, model, pd.read_csv(given.data / "studies" / f"{name}.csv"))
        return
    if given.part == "sets":
        for name in WEARABLE:
            report(name, surrogates, *load(name, given.data))
        return
    for n_people, n_columns in SHAPES[:1] if given.quick else SHAPES:
        people = np.arange(n_people).repeat(20)
        levels = rng.normal(size=(n_people, n_columns))[people]
        each = n_columns * (n_columns + 3) / 2 / n_people
        name = f"{n_people} people, {n_columns} columns, {each:.2f} statistics each"
        report(name, surrogates, rng.normal(levels), 0 * people, people)


if __name__ == "__main__":
    main()
