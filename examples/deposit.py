"""Take a trial from its CSV file to a saved deposit, and compare the conclusion on both.

    python examples/deposit.py toenail.csv

The file is De Backer et al.'s (1998) trial of two treatments for a toenail infection: the data set
`toenail` of the R package lme4, with the patient's column named "person". The question is whether
the infection clears faster under one of them. The synthesizer is never told that.
This needs statsmodels.
"""

import argparse

import pandas as pd
import statsmodels.formula.api as smf
from statsmodels.api import families

from invariant_learn import CohortSynthesizer


def analysis(table: pd.DataFrame) -> dict[str, tuple[float, float, float]]:
    """Return each term's estimate and 95% interval, in a logistic model of repeated visits."""
    table = table.assign(infected=(table["outcome"] != "none or mild").astype(int))
    fit = smf.gee("infected ~ treatment * time", "person", table, family=families.Binomial()).fit()
    intervals = fit.conf_int()
    return {term: (fit.params[term], *intervals.loc[term]) for term in fit.params.index[1:]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("csv")
    parser.add_argument("--out", default="deposit")
    args = parser.parse_args()

    trial = pd.read_csv(args.csv)
    model = CohortSynthesizer(time_column="visit", group_column="person", random_state=0).fit(trial)
    release = model.release(trial, analysis=analysis)
    print(release.audit.estimates.round(2).to_string())
    print("Wrote", release.save(args.out, overwrite=True))  # it refuses if the audit finds a leak


if __name__ == "__main__":
    main()
