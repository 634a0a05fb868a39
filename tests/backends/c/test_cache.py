"""The folder of compiled libraries."""

import os

import pytest

import span
from span.backends.c.cache import cached_library
from tests.support.like_numpy import module_of
from tests.support.matching import assert_matches, sample

NEGATE = module_of(lambda x: -x, [sample(3)])


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """The recipes that `fetch` had to build."""
    monkeypatch.setenv("MODELSPAN_CACHE", str(tmp_path))
    return []


def fetch(recipe, builds):
    def build(folder):
        builds.append(recipe)
        (folder / "made").write_text(recipe * 1000)
        return folder / "made"

    return cached_library(recipe, build)


@pytest.mark.parametrize("damaged", ["", "a" * 333, "a" * 999 + "b", "\0" * 1000], ids=len)
def test_a_damaged_library_is_built_again(builds, damaged):
    fetch("a", builds).write_text(damaged)
    assert fetch("a", builds).read_text() == fetch("a", builds).read_text() == "a" * 1000
    assert builds == ["a", "a"]


def test_the_libraries_used_longest_ago_make_room(builds, monkeypatch, tmp_path):
    monkeypatch.setenv("MODELSPAN_CACHE_MB", "0.0035")
    for age, recipe in enumerate("cba", 1):
        os.utime(fetch(recipe, builds), (1e9 - age, 1e9))
    for recipe in "adac":
        fetch(recipe, builds)
    assert builds == [*"cbad"]
    assert sorted(path.read_text()[0] for path in (tmp_path / "c").iterdir()) == [*"acd"]


def test_pruning_takes_only_what_the_cache_made(builds, monkeypatch, tmp_path):
    monkeypatch.setenv("MODELSPAN_CACHE_MB", "0")
    folder = tmp_path / "c"
    for name in ("building-killed", "building-now", "notes"):
        (folder / name).mkdir(parents=True)
        os.utime(folder / name, None if name == "building-now" else (0, 0))
    for name in ("mine.so", "0" * 32 + ".so"):
        (folder / name).write_text("x")
    newest = fetch("a", builds)
    assert {path.name for path in folder.iterdir()} == {"building-now", "notes", "mine.so", newest.name}


def test_a_limit_that_is_no_number(builds, monkeypatch):
    monkeypatch.setenv("MODELSPAN_CACHE_MB", "1G")
    with pytest.raises(span.UsageError, match="MODELSPAN_CACHE_MB must be a number of megabytes, not '1G'"):
        fetch("a", builds)


def test_the_cache_goes_by_code_and_not_by_weights(on_c, monkeypatch, tmp_path):
    def scaled(weights):
        mod = module_of(lambda x: x * span.const(weights), [weights])
        assert_matches(on_c.run(mod, [weights]), [weights * weights])
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "c").iterdir()}

    monkeypatch.setenv("MODELSPAN_CACHE", str(tmp_path))
    first = scaled(sample(9))
    assert len(first) == 1 and scaled(sample(9, seed=1)) == first
    assert len(scaled(sample(10))) == 2


def test_a_cache_that_cannot_be_written(on_c, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MODELSPAN_CACHE", str(tmp_path / "file"))
    with pytest.raises(span.TargetError, match="MODELSPAN_CACHE"):
        on_c.evaluate(NEGATE)
