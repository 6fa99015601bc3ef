"""Every call that release 0.1.0 accepted still binds to the same parameters and defaults."""

import inspect
import json
import pkgutil
from functools import reduce
from pathlib import Path

import pytest

import invariant_learn as il

RELEASED = json.loads(Path(__file__).with_name("released_signatures.json").read_text("utf-8"))
PREFIXES = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "*, "}


def resolve(path):
    first, *rest = path.split(".")
    start = (
        getattr(il, first) if first[0].isupper() else pkgutil.resolve_name(f"{il.__name__}.{first}")
    )
    return reduce(getattr, rest, start)


def described(parameter):
    default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
    return PREFIXES.get(parameter.kind.name, "") + parameter.name + default


@pytest.mark.parametrize("owner", sorted({path.split(".")[0] for path in RELEASED}))
def test_released_calls_still_bind(owner):
    for path, released in RELEASED.items():
        if path.split(".")[0] != owner:
            continue
        found = resolve(path)
        if released is None:  # a property, or a method that scikit-learn generates
            continue
        now = [described(p) for p in inspect.signature(found).parameters.values()]
        positional = [p for p in released if not p.startswith("*")]
        assert now[: len(positional)] == positional, path
        assert set(released) <= set(now), path
        assert all("=" in p or p.startswith("**") for p in set(now) - set(released)), path
