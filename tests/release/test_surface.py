"""A program written against the first release keeps working: things may be added, but not removed or reordered."""

import json
import re
from pathlib import Path

import pytest

from tests.release.surface import surface

_TEXT = (Path(__file__).parent / "surface.json").read_text()
RELEASED = json.loads(_TEXT)


@pytest.fixture(scope="module")
def present():
    return surface(set(re.findall(r"\w+", _TEXT)).__contains__)


def breaks(old, new):
    """What a call that fits the parameters `old` could trip over in `new`."""
    before, after = (dict(each.partition("=")[::2] if "=" in each else (each, None) for each in s) for s in (old, new))
    positional = [[name for name in names if not name.startswith("*")] for names in (before, after)]
    problems = (
        [] if positional[1][: len(positional[0])] == positional[0] else [f"{positional[0]} became {positional[1]}"]
    )
    before, after = ({name.removeprefix("*, "): default for name, default in s.items()} for s in (before, after))
    problems += [f"{name} is gone" for name in before if name not in after]
    for name, default in after.items():
        if name not in before and default is None and not name.startswith("*"):
            problems.append(f"{name} is new and required")
        elif before.get(name) is not None and default != before[name]:
            problems.append(f"the default of {name} was {before[name]}, and is {default}")
    return problems


@pytest.mark.parametrize("section", ["names", "ops"])
def test_every_name_is_there_and_takes_what_it_took(section, present):
    now = present[section]
    problems = {name: breaks(old, now[name]) if name in now else ["gone"] for name, old in RELEASED[section].items()}
    assert {name: found for name, found in problems.items() if found} == {}


def test_every_class_keeps_its_bases(present):
    assert set(RELEASED["bases"]) - set(present["bases"]) == set()


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_a_command_keeps_its_arguments_and_flags(name, present):
    old, new = RELEASED["commands"][name], present["commands"][name]
    assert breaks(old["arguments"], new["arguments"]) == []
    # A flag that took one of a few choices may come to take any value.
    open_ended = tuple(flag.removesuffix("a value") for flag in new["flags"] if flag.endswith(": a value"))
    lost = [flag for flag in old["flags"] if flag not in new["flags"]]
    assert [f for f in lost if not f.startswith(open_ended) or f.endswith(("nothing", "repeats", "left out"))] == []


@pytest.mark.parametrize(("section", "name"), [(part, name) for part in ("json", "fields") for name in RELEASED[part]])
def test_a_report_keeps_its_keys_and_fields(section, name, present):
    assert [path for path in RELEASED[section][name] if path not in present[section][name]] == []


@pytest.mark.parametrize(
    ("new", "fits"),
    [
        (["a", "b=1", "d=2", "*, c=None", "*, e=0"], True),
        (["a=0", "b=1", "c=None"], True),
        (["b=1", "a", "*, c=None"], False),
        (["a", "*, b=1", "*, c=None"], False),
        (["a", "b=2", "*, c=None"], False),
        (["a", "b", "*, c=None"], False),
        (["a", "b=1"], False),
        (["a", "b=1", "*, c=None", "*, d"], False),
    ],
)
def test_only_additions_fit(new, fits):
    assert (breaks(["a", "b=1", "*, c=None"], new) == []) == fits
