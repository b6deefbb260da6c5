"""A suite's command and files, cut to one test."""

import pytest

from knowngood.inputs.failing_test import only_test, without_other_tests
from knowngood.model.stack import Probe

TEST = "tests/test_a.py::TestOne::test_b[1-2]"
SOURCE = b"""import pytest

@pytest.fixture
def test_data(): ...

@pytest.mark.slow
def test_other(): ...

class TestBase:
    def test_inherited(self): ...

class TestOne(TestBase):
    def helper(self): ...

    def test_a(self): ...

    def test_b(self, test_data): ...

class TestTwo:
    def test_b(self): ...
"""


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("pytest", "pytest"),
        ("python -m pytest -x tests", "python -m pytest -x"),
        ("pytest tests/test_a.py::x -c pytest.ini -q", "pytest -c pytest.ini -q"),
        ("make test", None),
    ],
)
def test_the_command_names_only_that_test(tmp_path, command, expected):
    (tmp_path / "tests").mkdir()
    for name in "tests/test_a.py", "pytest.ini":
        (tmp_path / name).touch()
    one = only_test(Probe("c", tuple(command.split()), tmp_path), "pytest", TEST)
    assert (one and one.command) == (expected and (*expected.split(), TEST))


def test_other_tests_go_and_what_it_needs_stays():
    (text,) = without_other_tests({"tests/test_a.py": SOURCE}, TEST).values()
    for gone in b"slow", b"test_other", b"test_a", b"TestTwo":
        assert gone not in text
    for kept in b"def test_data", b"class TestBase", b"helper", b"test_b(self, test_data)":
        assert kept in text
