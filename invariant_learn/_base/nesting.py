"""Keep an adapter and a fair classifier from undoing each other, however deep one lies."""

from collections.abc import Iterator
from typing import Any

from .warnings import warn_result

_ADVICE = (
    "Use one of the two. To measure adapted predictions, call metrics.group_rates(y, "
    "adapter.predict(X, groups=person), groups, people=person) on people that fit did not see."
)


def _parts(value: Any, seen: set[int]) -> Iterator[Any]:
    """Yield the estimators in a value, also those that are frozen or in a search's grid."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts(item, seen)
    elif hasattr(value, "fit") and not isinstance(value, type) and id(value) not in seen:
        seen.add(id(value))
        yield value
        yield from _parts(list(getattr(value, "__dict__", {}).values()), seen)


def _kinds(model: Any) -> set[str]:
    """Return the names of this package's classes that a model is. They lie in rooms above."""
    bases = type(model).__mro__
    return {base.__name__ for base in bases if base.__module__.startswith("invariant_learn")}


def check_nesting(wrapper: Any) -> None:
    """Refuse or warn where a wrapper would report a gap that its decisions do not have."""
    outer = _kinds(wrapper)
    inner = {kind for part in _parts(wrapper.estimator, set()) for kind in _kinds(part)}
    if "FairThresholdClassifier" in outer and "GroupAdapter" in inner:
        raise ValueError(
            "FairThresholdClassifier cannot hold a GroupAdapter. The rule decides from one row "
            "alone, so nothing would be adapted, and its gap would not be that of adapted "
            f"predictions. {_ADVICE}"
        )
    if "GroupAdapter" in outer and "FairThresholdClassifier" in inner:
        raise ValueError(
            "GroupAdapter cannot hold a FairThresholdClassifier. Adapting moves each person's "
            f"decisions, so the rule's gap would no longer hold. {_ADVICE}"
        )
    if "GroupAdapter" in outer and "FairClassifier" in inner:
        warn_result(
            "GroupAdapter moves each person's decisions, so the max_gap and gap_ of the "
            f"FairClassifier inside it do not hold for them. {_ADVICE}"
        )
