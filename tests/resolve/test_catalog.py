"""The catalog, the resolver and the builder, with real uv and a real index on loopback."""

import contextlib
import os
from dataclasses import FrozenInstanceError
from datetime import UTC, datetime
from unittest import mock

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from knowngood.commands.options import Options
from knowngood.commands.session import open_session
from knowngood.host.uv import Uninstallable
from knowngood.model.base import BaseList
from knowngood.model.outcome import Refutation
from knowngood.model.pins import ListedPin, PackageList
from knowngood.model.progress import Progress
from knowngood.model.stack import Stack
from knowngood.resolve.listed import choose, direct_requirements
from support.labs import pins
from support.wheels import build_wheel


@pytest.fixture
def open_app(kg, index):
    """Opens a session for `app`, which requires `lib<3`."""
    index.add("app", "1.0", {"app.py": ""}, ["Lib<3"], uploaded="2024-01-01")
    for major in (1, 2, 3):
        index.add("lib", f"{major}.0", {"lib.py": ""}, uploaded=f"2024-0{major}-01")
    stack = Stack("test", {"app": Requirement("app")}, ())
    with (
        mock.patch.dict(os.environ, kg.env, clear=True),
        contextlib.chdir(kg.folder),
        contextlib.ExitStack() as sessions,
    ):
        yield lambda base=None, direct=(), **options: sessions.enter_context(
            open_session("test", stack, Options(**options), Progress(), base, direct)
        )


def base_of(**versions):
    return BaseList(PackageList(tuple(ListedPin(*pin) for pin in pins(**versions).items())))


def test_an_environment_reads_as_its_pins_and_is_decided_once(open_app, index):
    session = open_app()
    resolved = session.resolver.resolve(pins(app="1.0"))
    environment = session.environment(resolved)
    assert environment == resolved == pins(app="1.0", lib="2.0")
    assert all(file.sha256 for file in environment.files)
    assert session.environment(dict(environment)) is environment
    assert environment in {environment}
    with pytest.raises(FrozenInstanceError):
        environment.files = ()
    with pytest.raises(Uninstallable, match=r"lib 9\.0 has no wheel"):
        session.environment(pins(lib="9.0"))


def test_no_day_reaches_past_as_of(open_app):
    session = open_app(as_of=datetime(2024, 1, 15, tzinfo=UTC))
    later = datetime(2025, 1, 1, tzinfo=UTC)
    assert session.resolver.resolve(pins(app="1.0"), later) == pins(app="1.0", lib="1.0")
    assert [release.version for release in session.catalog.releases("lib")] == [Version("1.0")]


def test_requirements_have_normalised_names_and_overrides(open_app):
    def required(session):
        return list(map(str, session.catalog.requirements("app", Version("1.0"))))

    assert required(open_app()) == ["lib<3"]
    assert required(open_app(overrides=(Requirement("LIB==3.0"),))) == ["lib==3.0"]


def test_a_base_is_fixed_even_past_as_of(open_app):
    session = open_app(base_of(lib="2.0", private="1.0"), as_of=datetime(2024, 1, 15, tzinfo=UTC))
    assert session.base.unavailable == pins(private="1.0")
    assert [release.version for release in session.catalog.releases("lib")] == [Version("2.0")]
    assert session.resolver.resolve(pins(app="1.0")) == pins(app="1.0", lib="2.0")


def test_a_base_may_break_its_own_requirements_but_not_a_newcomers(open_app):
    assert isinstance(open_app(base_of(lib="3.0")).resolver.resolve(pins(app="1.0")), Refutation)
    session = open_app(base_of(app="1.0", lib="3.0"))
    assert list(map(str, session.base.overrides)) == ["lib===3.0"]
    assert session.resolver.resolve({}) == pins(app="1.0", lib="3.0")


def test_a_listed_wheel_stands_for_its_version(open_app, tmp_path):
    (folder := tmp_path / "my wheels").mkdir()
    wheel = build_wheel(folder, "lib", "2.0", {"lib.py": "own = True"})
    pin = ListedPin("lib", None, str(wheel))
    session = open_app(direct=direct_requirements([pin]))
    assert choose(session.catalog, pin).version == Version("2.0")
    assert [file.url for file in session.environment(pins(lib="2.0")).files] == [wheel.as_uri()]


@pytest.mark.parametrize(("tag", "slow"), [("cp36-cp36m-win32", True), ("py3-none-any", False)])
def test_a_large_sdist_is_slow_to_build_if_any_target_has_a_compiled_wheel(
    open_app, index, tag, slow
):
    index.add("big", "1.0", tag=tag)
    index.add("big", "2.0", {"data": os.urandom(3 << 20)}, sdist_only=True)
    catalog = open_app().catalog
    assert catalog.is_slow_to_build(catalog.release("big", Version("2.0"))) is slow
