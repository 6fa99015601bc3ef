"""Under epsilon, one person's odd values change nothing of how the others are read."""

import io

import numpy as np
import pandas as pd
import pytest

from invariant_learn import CohortSynthesizer
from invariant_learn._synthesis.private import model as private_model
from invariant_learn._synthesis.private.measurements import Measurements

pytestmark = pytest.mark.filterwarnings("ignore::invariant_learn.exceptions.DataWarning")

DOMAIN = {
    "day": ("2024-01-01", "2024-12-31"),
    "stamp": ("2024-03-01", "2024-03-04"),
    "arm": ["drug", "placebo"],
    "flag": [False, True],
    "dose": (0, 10),
    "outcome": (0.0, 1.0),
}
ODD = ["", "n/a?", "inf", "-1e999", "20241345", "2024-03-32T09:00:00+09:00", "TRUE ", "1.10", "é"]
ODD += ["-999", "unknown"]
READERS = [{}, {"engine": "pyarrow"}, {"parse_dates": ["day"]}, {"dtype": str}]


class Read(Exception):
    """Carries what a fit was about to measure."""


def as_read(text, reader, as_array, monkeypatch):
    """Return the headers, and each person's rows as the measurements hold them."""

    def stop(table, *given):
        real = Measurements(table, *given)
        people = np.split(real._values, real._series.starts[1:])
        raise Read(table.columns.tolist(), [person.tobytes() for person in people])

    monkeypatch.setattr(private_model, "Measurements", stop)
    table = pd.read_csv(io.BytesIO(text.encode()), **reader)
    X, domain = table.iloc[:, 1:-1], DOMAIN
    if as_array:
        X, domain = X.to_numpy(), dict(zip([*range(5), "outcome"], DOMAIN.values(), strict=True))
    with pytest.raises(Read) as read:
        CohortSynthesizer(epsilon=1, domain=domain).fit(X, table["outcome"], table["id"])
    return read.value.args


@pytest.mark.parametrize("seed", range(24))
def test_adding_a_person_adds_their_rows_and_changes_nothing_else(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    ids = rng.choice(
        [["1", "01", "2", "3"], ["p1", "P1 ", "p2", "p3"], ["1.1", "1.10", "2.5", "3"]]
    )
    rows = [
        [
            name,
            f"2024{rng.integers(1, 13):02}05",
            f"2024-03-02T{rng.integers(24):02}:00:00+09:00",
            rng.choice(["drug", " Placebo"]),
            rng.choice(["True", "False"]),
            str(rng.integers(11)),
            f"{rng.random():.2f}",
        ]
        for name in ids
    ]
    odd = [rng.choice(ODD) if rng.random() < 0.5 else value for value in rows[0]]
    odd[0] = rng.choice(["9", "x9", "9.5"])
    text = "".join(",".join(row) + "\n" for row in [["id", *DOMAIN], *rows])
    options = READERS[seed % 4], seed % 3 == 0, monkeypatch
    headers, people = as_read(text, *options)
    more_headers, more_people = as_read(text + ",".join(odd) + "\n", *options)
    assert more_headers == headers
    assert len(people) == 3
    assert more_people[:-1] == people
    assert all(np.isfinite(np.frombuffer(person)).all() for person in people)


@pytest.mark.parametrize("reader", READERS)
def test_a_code_is_a_missing_value_and_a_blank_id_is_nobody(reader, monkeypatch):
    def read(dose, *others):
        rows = [["id", *DOMAIN], ["a", "2024-01-05", "2024-03-02", "drug", "True", dose, "0.5"]]
        rows += [[name, *rows[1][1:]] for name in others]
        return as_read("".join(",".join(row) + "\n" for row in rows), reader, False, monkeypatch)

    assert read("-999") == read("999", " ", "N.A.") == read("unknown") == read("") != read("0")
    assert read("-1") != read("")  # near the range, so it will be clipped
