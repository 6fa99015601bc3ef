"""`audit_release`: read the two tables, run every test on them, and collect the findings."""

from collections.abc import Callable, Iterator
from datetime import date
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from .._data.people import cumcount, is_personal
from .._data.tables import column_names, to_pandas
from .._version import __version__
from . import copies, linking
from .analysis import Analysis, as_analysed, check_analysis, compare_estimates
from .findings import Finding, untested
from .holdout import MOST_PEOPLE, on_outsiders
from .linking import counts, names, order
from .lookalikes import lookalikes
from .membership import TABLES_A_ROUND
from .panels import read_panels
from .result import ReleaseAudit, checksum
from .study import Study, codes, frame_of, read, split_off
from .utility import broken_rules, compare, structure
from .values import own_values

_SAMPLE_VALUES, _MOST_ATTRIBUTES = 2**21, 12
_TAKEN_AS_REAL = (
    "Each pseudonym was taken to be a real person, so tying its rows together counts as naming. "
    "If the people are invented, pass synthetic=True."
)


def audit_release(
    real: Any,
    released: Any,
    y: Any = None,
    groups: Any = None,
    *,
    released_y: Any = None,
    released_groups: Any = None,
    pseudonyms: Any = None,
    holdout: Any = None,
    remake: Callable[[np.ndarray], tuple[Any, ...]] | None = None,
    n_remakes: int = 12,
    synthetic: bool | None = None,
    time_column: Any = None,
    analysis: Analysis | None = None,
    attributes: Any = None,
    min_people: int = 3,
    random_state: Any = 0,
) -> ReleaseAudit:
    """Measure what a released table is good for, and attack it. Anybody may have made it.

    Whatever cannot be measured from what is given is reported as not tested. See docs/audit.md.

    Parameters
    ----------
    real, released : array or DataFrame
        The columns are matched by name if both have names, and otherwise by position. Pass the
        released rows in the order, and with the index, that will be published.
    y, groups : array-like, or the name of a column of ``real``
        The label, which is optional, and the person of each real row.
    released_y : array-like, or the name of a column of ``released``, optional
        The released labels. By default, a column that is named like y or holds its values.
    released_groups : array-like, optional
        The real person behind each released row, which the attacks are scored against. By default
        it is worked out, if the table has the real names or follows the real one row by row.
    pseudonyms : array-like, or the name of a column of ``released``, optional
        The published column that groups rows by person. By default, one named like ``groups``.
    holdout : DataFrame or (X, y, groups), optional
        Real rows of people who had no part in the release. Use and membership need these, or
        ``remake``. A DataFrame has y and groups in columns, as ``real`` does.
    remake : callable, optional
        Takes positions of real rows, and returns the table and the labels (or None) that the same
        method releases after seeing only those. A third item, if any, is the table's pseudonyms.
    n_remakes : int, default=12
        How often ``remake`` is called: a multiple of 3. Fewer give a rougher membership figure.
        It stops at 6 if those show nearly everybody who took part.
    synthetic : bool, optional
        Whether the rows are invented. If they are, and nothing ties them to real people, the tests
        of naming are left out. By default the audit says what the table appears to be.
    time_column : column name or position, optional
        What puts a person's rows in order. By default they are taken in the table's order.
    analysis : callable, optional
        Your own analysis, which is run on both tables: see ``estimates``. It takes a DataFrame
        with the label and the people as columns, named as in ``released``, or else "y" and
        "person". It returns a number, a dict or Series of them, a fitted statsmodels result, or
        (estimate, low, high) in place of a number or as a DataFrame's three columns. Where it
        gives no interval, it is run on 50 halves of the people for one. Findings are judged
        against zero, so return the log of a ratio.
    attributes : list of column names of ``real``, or DataFrame, optional
        What should not be inferred of a person. By default, up to 12 columns of ``real`` that are
        constant for a person, released or not.
    min_people : int, default=3
        The fewest people behind anything that the page draws.
    random_state : int or numpy Generator, default=0

    Returns
    -------
    ReleaseAudit

    Examples
    --------
    >>> from invariant_learn.datasets import load_watch
    >>> watch = load_watch()
    >>> X = watch.data[:, :6]
    >>> audit = audit_release(X, X + 0.001, watch.target, watch.groups)
    >>> "Near copies" in [finding.test for finding in audit.leaks]
    True
    """
    if not isinstance(min_people, Integral) or min_people < 1:
        raise ValueError(f"min_people must be a positive integer, not {min_people!r}.")
    if not isinstance(n_remakes, Integral) or n_remakes < 1 or n_remakes % TABLES_A_ROUND:
        raise ValueError(f"n_remakes must be 3, 6 or another multiple of 3, not {n_remakes!r}.")
    if not isinstance(synthetic, bool | np.bool_ | None):
        raise ValueError(f"synthetic must be True, False or None, not {synthetic!r}.")
    if remake is not None and not callable(remake):
        raise ValueError("remake must be a function from positions of rows to (table, labels).")
    check_analysis(analysis)
    rng = np.random.default_rng(random_state)
    study = read(real, released, y, groups, released_y, released_groups, pseudonyms, synthetic)
    panels = read_panels(study, time_column, bool(synthetic), rng)
    estimates = None
    if analysis is not None:
        tables = as_analysed(study, real, (y, released_y), (groups, pseudonyms))
        estimates = compare_estimates(analysis, *tables, rng)
    outsiders = (
        None if holdout is None else study.like_real(*_read_holdout(holdout, y, groups, study))
    )
    max_rows = int(np.clip(_SAMPLE_VALUES / study.real.table.shape[1], 2000, 20_000))
    personal = _personal_columns(study, max_rows, rng)
    sensitive = _attributes(study, attributes, personal)

    samples = study.real.sample(max_rows, rng), study.released.sample(max_rows, rng)
    likeness, distances, pictures = compare(*samples, min_people, study.person_names)
    # A column that was blanked or drawn afresh would put every row far from its original.
    of_rows = ~study.real.table.columns.isin(personal)
    comparable = ((distances < 0.5) | copies.spelled_alike(study)) & of_rows
    moved = np.flatnonzero((distances > 0.2) & of_rows).tolist()
    columns = np.flatnonzero(comparable if comparable.any() else ~comparable).tolist()
    accuracy, membership, remade = on_outsiders(
        study, outsiders, remake, n_remakes, time_column, rng
    )
    invented = bool(synthetic) and study.owners != "people"  # nobody is behind a row
    findings = [
        accuracy,
        *likeness,
        broken_rules(*samples, min_people),
        *structure(panels, rng),
        *([] if invented else _naming(study, rng)),
        *membership,
        *copies.copies_in_any_unit(study, columns, moved, rng),
        *lookalikes(panels, rng),
        own_values(study, frame_of(real, "real").index),
        *([] if invented else linking.attributes(study, sensitive, rng)),
    ]
    if sensitive.empty and not invented:
        why = "No real column is constant for a person. Pass attributes= to test some."
        findings.append(untested("Inference of other attributes", why))
    sizes = len(study.real), len(study.released), len(study.person_names)
    notes = _notes(study, remade, invented, len(personal), attributes)
    if synthetic is None and study.owners == "pseudonyms":
        notes = (_TAKEN_AS_REAL, *notes)
    settings = {
        "min_people": str(min_people),
        "holdout": "none" if outsiders is None else f"{outsiders.people.max() + 1:,} people",
        "n_remakes": str(remade or "none"),
        "random_state": str(random_state) if isinstance(random_state, Integral) else "no number",
    }
    return ReleaseAudit(
        tuple(findings),
        *sizes,
        (),
        notes,
        pictures,
        synthetic=None if synthetic is None else bool(synthetic),
        estimates=estimates,
        settings=settings,
        checksum=checksum(frame_of(released, "released")),
        date=date.today().isoformat(),
        version=__version__,
    )


def _naming(study: Study, rng: np.random.Generator) -> Iterator[Finding]:
    yield from linking.naming(study, rng)
    yield order(study, rng)
    yield counts(study, rng)
    if study.pseudonyms is not None:
        yield names(study, study.pseudonyms)


def _read_holdout(holdout: Any, y: Any, groups: Any, study: Study) -> tuple[Any, Any, Any]:
    if not isinstance(holdout, tuple):
        if not isinstance(groups, str) or not isinstance(y, str | None):
            raise ValueError("Pass holdout=(X, y, groups), or name the columns of y and groups.")
        table, y = split_off(frame_of(holdout, "holdout"), y, "y")
        table, groups = split_off(table, groups, "groups")
        holdout = table, y, groups
    if len(holdout) != 3 or holdout[2] is None:
        raise ValueError("holdout must be (X, y, groups), of which only y may be None.")
    if study.person_codes(holdout[2]).max() >= 0:
        raise ValueError("holdout has people who are also in real. It must hold other people only.")
    return holdout


def _personal_columns(study: Study, max_rows: int, rng: np.random.Generator) -> list[Any]:
    """Return the names of the real columns that are constant for a person."""
    people = study.real.people
    rows = np.lexsort((rng.random(len(people)), rng.permutation(people.max() + 1)[people]))
    rows = rows[cumcount(people[rows]) < max(5, max_rows // (people.max() + 1))][:max_rows]
    return [
        name
        for table in (study.real.table, study.withheld)
        for name, column in table.iloc[rows].items()
        if is_personal(codes(column), people[rows])
    ]


def _attributes(study: Study, given: Any, personal: list[Any]) -> pd.DataFrame:
    if given is not None and not isinstance(given, str | list | tuple):
        table = pd.DataFrame(to_pandas(given))
        if len(table) != len(study.real):
            raise ValueError("attributes must have one row for each real row.")
        return table
    names = personal[:_MOST_ATTRIBUTES] if given is None else column_names(given)
    if unknown := [name for name in names if name not in study.names]:
        raise ValueError(f"attributes names {unknown[:10]}, which are not columns of real.")
    tables = study.real.table, study.withheld
    return pd.DataFrame({n: t[n].array for n in names for t in tables if n in t.columns})


def _notes(
    study: Study, n_remakes: int, invented: bool, n_personal: int, attributes: Any
) -> tuple[str, ...]:
    notes = list(study.notes)
    if n_remakes:
        notes.append(
            f"The release was made {n_remakes} more times, each from two thirds of the people and "
            "three fifths of their rows. Accuracy and membership from those tables are the "
            "method's, on a somewhat smaller study."
        )
    if n_remakes and len(study.person_names) > MOST_PEOPLE:
        notes.append(
            f"Those tables were made from a sample of {MOST_PEOPLE} people. Among more people each "
            "usually hides better, so membership is likely to be overstated."
        )
    if not invented and len(study.person_names) > linking.MOST_PEOPLE:
        notes.append(
            f"Naming was tried on {linking.MOST_PEOPLE} people chosen at random, so the worst-off "
            "of all may have been missed."
        )
    if max(len(study.real), len(study.released)) > linking.MOST_ROWS:
        notes.append(
            f'The tests used samples of the rows. "All rows" is an even share of up to '
            f"{linking.MOST_ROWS:,}, and more rows may tell more."
        )
    if not invented and attributes is None and n_personal > _MOST_ATTRIBUTES:
        notes.append(f"Only {_MOST_ATTRIBUTES} of {n_personal} personal columns were attacked.")
    if not study.added.empty:
        notes.append(
            f"The released columns {list(study.added)[:10]} are not in the real table. Only the "
            "attacker with an earlier release used them."
        )
    return tuple(notes)
