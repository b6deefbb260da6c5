import sys
from pathlib import Path

import pytest

from knowngood.host.cache import Cache
from knowngood.host.pythons import find_python
from knowngood.model.errors import BadInput
from knowngood.model.progress import Progress

MINOR = f"3.{sys.version_info.minor}"
RUNNING = Path(sys.executable).resolve()


@pytest.fixture
def find(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    return lambda wanted: find_python(wanted, Cache(tmp_path / "cache"), Progress())


def test_the_default_is_the_running_python(find):
    assert find(None).version.release == sys.version_info[:3]


def test_an_inactive_pyenv_version_is_found(find, tmp_path, monkeypatch):
    program = tmp_path / f"pyenv/versions/{MINOR}.0/bin/python{MINOR}"
    program.parent.mkdir(parents=True)
    program.symlink_to(RUNNING)
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))
    assert find(MINOR).path == RUNNING


@pytest.mark.parametrize(
    ("wanted", "cause"),
    [("3.99", "not installed"), ("three", "not a Python version"), ("/no/python", "not a CPython")],
)
def test_a_python_that_cannot_be_had(find, wanted, cause):
    with pytest.raises(BadInput, match=cause):
        find(wanted)


def test_a_variable_of_uvs_that_is_empty_counts_as_unset(find, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", "")
    assert find(None).version.release == sys.version_info[:3]
