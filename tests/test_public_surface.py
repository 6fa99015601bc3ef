"""Every call that a release accepted still binds to the same parameters and defaults."""

import inspect
import json
import pkgutil
import re
from functools import reduce
from pathlib import Path

import pytest

import invariant_learn as il

RELEASES = sorted(Path(__file__).with_name("signatures").glob("*.json"))
PREFIXES = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "*, "}


def resolve(path):
    first, *rest = path.split(".")
    start = (
        getattr(il, first) if first[0].isupper() else pkgutil.resolve_name(f"{il.__name__}.{first}")
    )
    return reduce(getattr, rest, start)


def described(parameter):
    default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
    return (
        PREFIXES.get(parameter.kind.name, "") + parameter.name + re.sub(" at 0x.*>", ">", default)
    )


@pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.stem)
def test_released_calls_still_bind(release):
    for path, released in json.loads(release.read_text("utf-8")).items():
        found = resolve(path)
        if released is None:  # a property, or a method that scikit-learn generates
            continue
        now = [described(p) for p in inspect.signature(found).parameters.values()]
        positional = [p for p in released if not p.startswith("*")]
        assert now[: len(positional)] == positional, path
        assert set(released) <= set(now), path
        assert all("=" in p or p.startswith("**") for p in set(now) - set(released)), path
