from datetime import UTC, datetime

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.resolve.build_tools import tool_days, undeclared


@pytest.mark.parametrize(
    ("year", "python", "days"),
    [
        (2017, "3.12.1", ["2024-01-01", None]),
        (2017, "3.10.4", ["2022-01-01", "2021-09-01", None]),
        (2025, "3.12.1", ["2025-05-02", None]),
    ],
)
def test_tools_are_of_the_sdists_day_unless_the_python_is_younger(year, python, days):
    chosen = tool_days(datetime(year, 5, 1, tzinfo=UTC), Version(python))
    assert [day and f"{day:%Y-%m-%d}" for day in chosen] == days


@pytest.mark.parametrize(
    ("module", "added"), [("Cython.Build", ["cython"]), ("my_dep", ["my-dep>1"]), ("version", [])]
)
def test_no_stranger_is_installed_for_a_module_that_a_build_lacks(module, added):
    output = f"ModuleNotFoundError: No module named '{module}'"
    assert undeclared(output, {"Cython": "cython"}, [Requirement("my-dep>1")]) == added
