"""Which wheels a search takes off the disk."""

import pytest
from packaging.version import Version

from knowngood.lab import disk_budget
from knowngood.lab.disk_budget import DiskBudget, on_disk
from knowngood.model.pins import File
from support.labs import opened, pins, python

GB = 10**9


def wheel(name, version, size=GB):
    return File(name, Version(str(version)), f"{name}-{version}.whl", "u", size=size)


def fetch(budget, *files, beside=()):
    return budget.fetch(files, [*files, *beside])


def test_nothing_goes_while_all_fits():
    budget = DiskBudget(on_disk(2 * GB))
    assert fetch(budget, wheel("core", 1)) == fetch(budget, wheel("core", 2)) == set()
    assert not budget.fits([wheel("core", 3)])


def test_large_wheels_go_unless_an_environment_in_use_holds_them():
    budget = DiskBudget(on_disk(4 * GB))
    fetch(budget, wheel("core", 1), wheel("old", 1), wheel("shared", 1), wheel("small", 1, 1000))
    assert fetch(budget, wheel("core", 2), beside=[wheel("shared", 1)]) == {"core", "old"}
    assert budget.fits([wheel("new", 1)])


def test_a_wheels_real_size_replaces_the_estimate():
    budget = DiskBudget(on_disk(2 * GB))
    fetch(budget, wheel("one", 1), wheel("other", 1))
    budget.measured({wheel("one", 1): GB, wheel("other", 1): GB})
    assert fetch(budget, wheel("third", 1)) == set()


def test_nothing_is_cleared_for_small_wheels():
    budget = DiskBudget(on_disk(GB))
    fetch(budget, wheel("core", 1))
    assert fetch(budget, wheel("small", 1, 1000)) == set()


def test_a_wheel_that_was_fetched_twice_stays():
    budget = DiskBudget(on_disk(GB))
    fetch(budget, wheel("one", 1))
    assert fetch(budget, wheel("other", 1)) == {"one"}
    assert fetch(budget, wheel("one", 1)) == {"other"}
    assert fetch(budget, wheel("other", 1)) == set()


@pytest.mark.parametrize("own_cache", [True, False])
def test_only_our_own_uv_cache_is_cleared(kg, index, tmp_path, monkeypatch, own_cache):
    monkeypatch.setattr(disk_budget, "WORTH_CLEARING", 0)
    for name in "one", "other":
        index.add(name, "1.0")
    outer = {} if own_cache else {"UV_CACHE_DIR": str(tmp_path / "theirs")}
    with opened(kg, python("pass"), outer=outer) as session:
        session.machine.environments.keep_within(1)
        assert all(session.lab.trial(pins(**{name: "1.0"})).passed for name in ("one", "other"))
        files = session.environment(pins(one="1.0", other="1.0")).files
        missing = [file.name for file in session.lab.runner.missing(files)]
        assert missing == (["one"] if own_cache else [])
        assert session.lab.trial(pins(one="1.0"), attempt=1).passed
