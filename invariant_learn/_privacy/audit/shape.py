"""What the shape of a study says about membership, before anything is made or attacked."""

from ..._base.warnings import warn_privacy

# On made-up studies the audit's best attacker has an AUC of about 0.8 at half of this, and 0.97 at
# three times. See examples/benchmarks/membership.py.
_STATISTICS_A_PERSON = 1


def warn_if_few_people(n_people: int, n_columns: int, n_labels: int = 1) -> None:
    """Warn if a table keeps too many means, spreads and correlations for its people.

    Each person moves every one of them a little, and the traces add up.
    """
    statistics = n_labels * n_columns * (n_columns + 3) // 2
    if statistics > _STATISTICS_A_PERSON * n_people:
        warn_privacy(
            f"{n_people:,} people are too few for {n_columns:,} columns: the table keeps "
            f"{statistics:,} statistics of them, so someone with other rows of a person can "
            "probably tell whether that person took part. Read the Membership findings of the "
            "audit. Release fewer columns, or only if taking part is no secret."
        )
