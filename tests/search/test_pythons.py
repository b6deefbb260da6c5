"""The search across Pythons, in worlds where each can install only some releases."""

from dataclasses import dataclass

import pytest
from packaging.version import Version

from knowngood.search.pythons import cross, obstacle
from support.worlds import fails, passes, pins

LADDER = [Version(f"3.{minor}") for minor in range(8, 13)]


@dataclass
class Interpreters:
    """One package, `lib`. Each Python installs a window of its releases, later for a later one."""

    works: object

    def judge(self, python, pins):
        return passes() if self.works(python.minor, pins["lib"].minor) else fails("broken")

    def carry(self, given, source, target):
        oldest = 2 * (target.minor - 8)
        return pins(lib=min(max(given["lib"].minor, oldest), oldest + 4))

    def mend(self, python, good, bad):
        numbers = range(bad["lib"].minor, good["lib"].minor - 1, -1)
        return next(pins(lib=n) for n in numbers if self.works(python.minor, n))


def outcome(works):
    """The lock's Python and release, and the Python that is blamed."""
    on = Interpreters(works)
    ends = cross(LADDER, on, pins(lib=0), pins(lib=12))
    assert on.judge(ends.python, ends.good).passed
    lock = on.mend(ends.python, ends.good, ends.bad)
    if ends.python == LADDER[-1]:
        return 12, lock["lib"].minor, None
    culprit = obstacle(on, ends.python, LADDER[LADDER.index(ends.python) + 1], lock).culprit
    assert culprit is None or culprit.passes == culprit.fails
    return ends.python.minor, lock["lib"].minor, culprit and culprit.first_bad.minor


@pytest.mark.parametrize("first_bad", range(1, 13))
def test_a_package_never_gets_the_interpreter_blamed(first_bad):
    newest_python = min(12, 8 + (first_bad - 1) // 2)
    assert outcome(lambda python, lib: lib < first_bad) == (newest_python, first_bad - 1, None)


@pytest.mark.parametrize("first_bad", range(9, 13))
def test_the_interpreter_is_blamed_at_its_boundary_with_the_newest_packages(first_bad):
    newest = 2 * (first_bad - 9) + 4
    assert outcome(lambda python, lib: python < first_bad) == (first_bad - 1, newest, first_bad)


def test_both_may_be_at_fault():
    assert outcome(lambda python, lib: python < 11 and lib < 7) == (10, 6, 11)


def test_an_old_release_that_fails_on_the_new_python_does_not_incriminate_it():
    assert outcome(lambda python, lib: lib < 11 and (python < 12 or lib > 8)) == (12, 10, None)
