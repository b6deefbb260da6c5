"""The user's uv settings, held to what uv itself does with them."""

import os
import random
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest
import tomli_w
from packaging.requirements import Requirement
from uv import find_uv_bin

from knowngood.host.cache import Cache
from knowngood.host.platforms import bare_target
from knowngood.host.pythons import describe
from knowngood.host.uv import NoSolution, Uv
from knowngood.index.client import Index
from knowngood.inputs.uv_settings import with_user_settings
from knowngood.model.errors import BadInput
from knowngood.model.progress import Progress
from knowngood.model.sources import Sources
from knowngood.resolve.candidates import candidates
from knowngood.resolve.catalog import Catalog
from knowngood.resolve.resolver import Resolver
from knowngood.resolve.sdists import Sdists
from support.server import LocalIndex

NAMES = ("a", "b", "c")
SEEDS = range(int(os.environ.get("UV_SETTINGS_SEEDS", "24")))
"""More of them make a longer comparison."""


def write(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(tomli_w.dumps(table))


def homes(folder):
    return {"XDG_CONFIG_HOME": str(folder / "user"), "XDG_CONFIG_DIRS": str(folder / "etc")}


class Generated:
    """Indexes that share packages, and a project whose settings are spread over uv's places."""

    def __init__(self, seed, folder, servers):
        self.random, self.folder = random.Random(seed), folder
        self.served = [servers.enter_context(LocalIndex(folder / f"index{n}")) for n in range(4)]
        for number, index in enumerate(self.served):
            self.publish(index, number)
        self.env = homes(folder)
        if self.chance(0.3):
            self.env["UV_INDEX"] = self.random.choice(self.served).url
        if self.chance(0.15):
            self.env["UV_INDEX_STRATEGY"] = "unsafe-best-match"
        # The last resort, so that uv never looks beyond loopback.
        write(folder / "etc/uv/uv.toml", {"index-url": self.served[0].url})
        write(folder / "user/uv/uv.toml", self.settings())
        self.project = self.write_project(folder / "root")

    def chance(self, share):
        return self.random.random() < share

    def publish(self, index, number):
        """Each file has its own hash, so that the hash says where it came from."""
        for name in NAMES if number == 0 else self.random.sample(NAMES, self.random.randint(1, 2)):
            for version in self.random.sample(["1", "2", "3", "4", "5rc1"], 2):
                files = {f"{name}.py": f"INDEX = {number}"}
                requires = {"a": ["b"], "b": ["c"], "c": []}[name]
                index.add(name, version, files, requires, uploaded=f"2024-0{version[0]}-01")

    def index_table(self):
        number = self.random.randrange(1, 4)
        index, table = self.served[number], {"name": f"own{self.random.randrange(3)}"}
        if self.chance(0.3):
            table |= {"url": self.random.choice([index.links_url, str(index.folder)])}
            table["format"] = "flat"
        else:
            table["url"] = index.url
        return table | {key: True for key in ("default", "explicit") if self.chance(0.15)}

    def settings(self, nested=True):
        one = self.random.choice
        choices = [
            (0.5, "index", lambda: [self.index_table()]),
            (0.2, "extra-index-url", lambda: [one(self.served).url]),
            (0.1, "index-url", lambda: one(self.served).url),
            (0.1, "find-links", lambda: [str(one(self.served).folder)]),
            (0.15, "index-strategy", lambda: one(["unsafe-best-match", "unsafe-first-match"])),
            (0.1, "prerelease", lambda: "allow"),
        ]
        if nested:
            choices += [
                (0.15, "constraint-dependencies", lambda: [f"{one(NAMES)}<4"]),
                (0.1, "override-dependencies", lambda: [f"{one(NAMES)}<=3"]),
                (0.05, "exclude-dependencies", lambda: ["c"]),
                (0.25, "pip", lambda: self.settings(nested=False)),
            ]
        settings = {key: make() for share, key, make in choices if self.chance(share)}
        if not nested:  # It is no setting of [pip]: some releases of uv refuse it, some ignore it.
            settings.pop("index", None)
        return settings

    def write_project(self, root):
        settings, project = self.settings(), {"name": "root", "version": "0"}
        if workspace := self.chance(0.5):
            settings["workspace"] = {"members": ["member"]}
        write(root / "pyproject.toml", {"project": project, "tool": {"uv": settings}})
        if self.chance(0.2):
            write(root / "uv.toml", self.settings())
        member = {"project": {"name": "member", "version": "0"}}
        if workspace or self.chance(0.5):
            write(root / "member/pyproject.toml", member | {"tool": {"uv": self.settings()}})
        (root / "member").mkdir(exist_ok=True)
        return root / "member"

    def by_uv(self):
        """Each package's version, and the hashes of the files that uv would accept."""
        command = [find_uv_bin(), "pip", "compile", "--no-cache", "--python", sys.executable]
        command += ["--format", "pylock.toml", "-"]
        ended = subprocess.run(
            command, input="a", cwd=self.project, env=self.env, capture_output=True, text=True
        )
        if ended.returncode:
            assert "No solution found" in ended.stderr, ended.stderr
            return None
        return {
            p["name"]: (p["version"], [w.get("url") or w["path"] for w in p["wheels"]])
            for p in tomllib.loads(ended.stdout)["packages"]
        }

    def by_knowngood(self, python):
        """As the stack search takes them: its newest candidate that resolves."""
        target, cache = bare_target(python.version), Cache(self.folder / "cache")
        sources = with_user_settings(Sources(), self.env, self.project, dated=True)
        index = Index(sources, target, cache.facts)
        catalog = Catalog(index, Sdists(index, cache.root), {"a": Requirement("a")})
        uv = Uv(cache, python, target.platform)
        resolver = Resolver(catalog, uv, lambda key, seconds, run: run(), Progress())
        try:
            newest = candidates(catalog)["a"][-1]
            pins = resolver.resolve_requirements([f"a=={newest.version}"], {})
        except (BadInput, NoSolution):
            return None
        return {name: (str(pins[name]), catalog.wheel(name, pins[name]).url) for name in pins}

    def number_of(self, address):
        """Which index a file is from."""
        marks = [(index.root, f"/{index.folder.name}/") for index in self.served]
        return next(n for n, both in enumerate(marks) if any(mark in address for mark in both))


@pytest.fixture(scope="module")
def python():
    return describe(sys.executable)


@pytest.mark.parametrize("seed", sorted({*SEEDS, 80, 84}))
def test_the_files_are_those_that_uv_takes(seed, tmp_path, python):
    with ExitStack() as servers:
        world = Generated(seed, tmp_path, servers)
        theirs, ours = world.by_uv(), world.by_knowngood(python)
    assert (ours is None) == (theirs is None), (ours, theirs)
    assert {n: v for n, (v, _) in (ours or {}).items()} == {
        n: v for n, (v, _) in (theirs or {}).items()
    }
    for name, (_, url) in (ours or {}).items():
        assert world.number_of(url) in map(world.number_of, theirs[name][1]), (url, theirs)


@pytest.fixture
def read(tmp_path):
    def with_settings(settings, dependencies=(), dated=True, **env):
        project = {"name": "app", "version": "0", "dependencies": list(dependencies)}
        write(tmp_path / "pyproject.toml", {"project": project, "tool": {"uv": settings}})
        return with_user_settings(Sources(), homes(tmp_path) | env, tmp_path, dated=dated)

    return with_settings


@pytest.mark.parametrize(
    ("settings", "env", "named"),
    [
        ({"resolution": "lowest"}, {}, "resolution"),
        ({"pip": {"python-platform": "linux"}}, {}, "python-platform"),
        ({"a-later-setting": 1}, {}, "a-later-setting"),
        ({"exclude-newer": "2024-01-01", "exclude-newer-package": {"a": False}}, {}, "newer-pack"),
        ({"index": [{"url": "own", "exclude-newer": "7 days"}]}, {}, "index setting exclude-newer"),
        ({}, {"UV_RESOLUTION": "lowest"}, "UV_RESOLUTION"),
        ({}, {"UV_CONSTRAINT": "missing.txt"}, "UV_CONSTRAINT"),
    ],
)
def test_what_is_not_followed_is_named(read, settings, env, named):
    assert any(named in note and "not followed" in note for note in read(settings, **env).notes)


def test_settings_without_bearing_get_no_note(read):
    assert not read({"package": False, "link-mode": "copy", "pip": {"system": True}}).notes


@pytest.mark.parametrize(
    ("settings", "env", "package"),
    [
        ({"no-binary-package": ["Lib"]}, {}, "lib"),
        ({"pip": {"no-binary": [":all:"]}}, {}, "*"),
        ({}, {"UV_NO_BINARY": "1"}, "*"),
        ({"dependency-metadata": [{"name": "lib"}]}, {}, "lib"),
        ({"sources": {"lib": {"path": "../lib"}, "unused": {"path": "../x"}}}, {}, "lib"),
        ({"override-dependencies": ["lib @ git+file:///lib"]}, {}, "lib"),
    ],
)
def test_settings_that_mean_other_files(read, settings, env, package):
    assert read(settings, ["lib>=1"], **env).rules.unsupported[0][0] == package
    assert "unused" not in dict(read(settings, ["lib>=1"], **env).rules.unsupported)


def test_a_source_holds_only_under_its_marker(read):
    indexes = [{"name": name, "url": f"/{name}", "explicit": True} for name in ("one", "two")]
    lib = [
        {"index": "one", "marker": "python_version < '3'"},
        {"index": "two", "marker": "python_version >= '3'"},
    ]
    settings = {"index": indexes, "sources": {"lib": lib}}
    assert read(settings, ["lib"]).rules.tied == (("lib", "/two"),)
    assert not read(settings, ["lib"], UV_NO_SOURCES="1").rules.tied


@pytest.mark.parametrize("span", ["7 days", "1 week", "P7D", "168h"])
def test_exclude_newer_as_a_span(read, span):
    ago = datetime.now(UTC) - read({"exclude-newer": span}).as_of
    assert timedelta(days=7) <= ago < timedelta(days=7, hours=2)


def test_exclude_newer_hides_nothing_from_a_hunt(read):
    settings = {"exclude-newer": "2024-01-01T10:00:00Z"}
    assert read(settings).as_of == datetime(2024, 1, 1, 10, tzinfo=UTC)
    assert read(settings, dated=False).as_of is None


def test_a_password_comes_from_the_keyring(read, tmp_path):
    program = tmp_path / "keyring"
    program.write_text('#!/bin/sh\n[ "$2 $3" = "own.example me" ] && echo p@ss\n')
    program.chmod(0o755)
    settings = {"index": [{"url": "https://me@own.example/simple"}]}
    assert read(settings, PATH=str(tmp_path)).indexes == ("https://me@own.example/simple",)
    found = read(settings, PATH=str(tmp_path), UV_KEYRING_PROVIDER="subprocess")
    assert found.indexes == ("https://me:p%40ss@own.example/simple",)


def test_sources_without_rules_keep_their_key_in_the_ledger(read):
    assert read({}).key == repr(Sources())
    assert read({"index-strategy": "unsafe-best-match"}).key != repr(Sources())
