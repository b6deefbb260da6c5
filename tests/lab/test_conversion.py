"""An environment that was made from another holds just what a new one would."""

import json
import os
import random

import pytest

from knowngood.lab import conversion
from knowngood.lab.conversion import parts_of
from knowngood.wheels.record import Row
from support.labs import opened, pins, python
from support.wheels import build_wheel

SITE = "lib/python3.12/site-packages"
LIST = """\
import json, os, sys
found = {}
for folder, below, files in os.walk(sys.prefix):
    for path in (os.path.join(folder, name) for name in below + files):
        text = open(path).read() if path.endswith((".py", ".txt")) else ""
        found[os.path.relpath(path, sys.prefix)] = "" if "/bin/" in path else text
print(json.dumps([os.stat(sys.prefix + "/pyvenv.cfg").st_mtime_ns, found]))
"""


@pytest.fixture(autouse=True)
def any_saving_pays(monkeypatch, index):
    monkeypatch.setattr(conversion, "FEWEST_KEPT", 1)
    index.add("base", "1.0")


def listing(session, environment, attempt=0):
    """When the environment was first made, and all that it holds."""
    outcome = session.lab.trial(environment, attempt=attempt)
    assert outcome.passed, outcome.output
    return json.loads(outcome.output)


def test_after_any_walk_an_environment_is_as_a_new_one(kg, index, monkeypatch):
    for n in 1, 2, 3:
        version = f"{n}.0"
        index.add("plain", version, {"plain/__init__.py": f"n = {n}", f"plain/only{n}/a.py": ""})
        index.add("single", version, {"single.py": f"n = {n}"})
        for name in "left", "right":
            data = f"{name}-{version}.data"
            files = {f"shared/{name}{n}/a.py": f"n = {n}", f"{data}/data/share/{name}/{n}.txt": "x"}
            index.add(name, version, files | {f"{data}/scripts/{name}{n}": "#!python\n"})
    rng, names = random.Random(0), ("plain", "single", "left", "right")
    walk = [
        pins(base="1.0", **{name: f"{n}.0" for name in names if (n := rng.randrange(4))})
        for _ in range(12)
    ]
    with opened(kg, python(LIST, inputs=None)) as session:
        converted = [listing(session, environment) for environment in walk]
    monkeypatch.setattr(conversion, "FEWEST_KEPT", 10**9)
    with opened(kg, python(LIST, inputs=None)) as session:
        new = [listing(session, environment) for environment in walk]
    assert [found for _, found in converted] == [found for _, found in new]
    assert len({made for made, _ in converted}) == 1 < len({made for made, _ in new})


def test_no_bytecode_of_the_release_that_left_is_run(kg, index):
    """The two releases' sources have one size, and here one time as well."""
    for n in 1, 2:
        index.add("lib", f"{n}.0", {"lib/__init__.py": f"n = {n}", "single.py": f"n = {n}"})
    with opened(kg, python("pass")) as session:
        for n in 1, 2:
            session.lab.trial(pins(lib=f"{n}.0"))
    for source in kg.cache.glob("uv/archive-*/**/*.py"):
        os.utime(source, (10**9, 10**9))
    with opened(kg, python("import lib, single; print(lib.n, single.n)")) as session:
        said = [session.lab.trial(pins(base="1.0", lib=f"{n}.0")).output for n in (1, 2)]
    assert said == ["1 1\n", "2 2\n"]


def test_a_file_that_a_leaving_package_overwrote_comes_back(kg, index):
    index.add("lib", "1.0", {"lib/__init__.py": "owner = 'lib'"})
    index.add("fork", "1.0", {"lib/__init__.py": "owner = 'fork'"})
    with opened(kg, python("import lib; print(lib.owner)", inputs=None)) as session:
        session.lab.trial(pins(base="1.0", lib="1.0"))
        session.lab.trial(pins(base="1.0", lib="1.0", fork="1.0"))
        assert session.lab.trial(pins(base="1.0", fork="1.0")).output == "fork\n"
        assert session.lab.trial(pins(base="1.0", lib="1.0"), attempt=1).output == "lib\n"


def test_a_folder_that_a_run_made_does_not_reach_the_next_environment(kg, index):
    index.add("lib", "1.0")
    code = "import base, os; os.mkdir(os.path.dirname(base.__path__[0]) + '/left')"
    with opened(kg, python(code)) as session:
        assert session.lab.trial(pins(base="1.0")).passed
        assert session.lab.trial(pins(base="1.0", lib="1.0")).passed


@pytest.mark.parametrize("left", ["empty", "__pycache__/saved.txt"])
def test_what_a_run_left_inside_a_package_that_stays_goes_too(kg, index, left):
    index.add("lib", "1.0")
    code = f"""if True:
        import base, pathlib
        left = pathlib.Path(base.__path__[0], {left!r})
        assert not left.exists()
        left.parent.mkdir(exist_ok=True)
        left.touch() if left.suffix else left.mkdir()
    """
    with opened(kg, python(code, inputs=None)) as session:
        assert session.lab.trial(pins(base="1.0")).passed
        assert session.lab.trial(pins(base="1.0", lib="1.0")).passed


@pytest.mark.parametrize("path", ["base/plugin/", "odd-1.0.data/data/lib64/libodd.txt"])
def test_a_wheel_that_reaches_beyond_its_own_folders_leaves_nothing(kg, index, path):
    index.add("odd", "1.0", {"odd.py": "", path: ""})
    with opened(kg, python(LIST, inputs=None)) as session:
        new = listing(session, pins(base="1.0"))[1]
    with opened(kg, python(LIST, inputs=None)) as session:
        assert listing(session, pins(base="1.0", odd="1.0"))[1] != new
        assert listing(session, pins(base="1.0"))[1] == new


def test_a_wheel_that_installs_only_in_part_is_never_called_good(kg, index, tmp_path):
    (folder := tmp_path / "wheels").mkdir()
    files = {"lib.py": "", "lib-1.0.data/unknown/a.txt": ""}
    build_wheel(folder, "lib", "1.0", files)
    build_wheel(folder, "base", "1.1", {"base.py": ""})
    with opened(kg, python("pass", inputs=None), find_links=(str(folder),)) as session:
        verdict = session.lab.trial(pins(lib="1.0")).verdict
        assert session.lab.trial(pins(base="1.1")).passed
        outcome = session.lab.trial(pins(base="1.1", lib="1.0"))
    assert not outcome.passed and outcome.verdict is verdict


def test_two_environments_that_take_turns_both_stay_and_count_once(kg, index):
    for version in "1.0", "2.0":
        index.add("lib", version)
    ends = [pins(base="1.0", lib=version) for version in ("1.0", "2.0")]
    with opened(kg, python(LIST)) as session:
        made = [listing(session, end, attempt)[0] for attempt in range(4) for end in ends]
        assert session.lab.tally.environments == 2
    assert made[4:6] == made[6:] and made[6] != made[7]


def test_a_wheel_that_was_damaged_in_the_cache_is_fetched_again(kg, index):
    index.add("lib", "1.0", {"lib.py": "ok = 1\n"})
    with opened(kg, python("pass")) as session:
        session.lab.trial(pins(lib="1.0"))
    next(kg.cache.glob("uv/archive-*/*/lib.py")).write_text("ok = False\n")
    with opened(kg, python("import lib; assert lib.ok")) as session:
        session.lab.trial(pins(base="1.0"))
        assert session.lab.trial(pins(base="1.0", lib="1.0")).passed


@pytest.mark.parametrize(
    ("path", "part"),
    [
        ("lib/a/b.py", f"{SITE}/lib"),
        ("six.py", f"{SITE}/six.py"),
        ("../../../bin/tool", "bin/tool"),
        ("../../../share/doc/a.txt", "share"),
        ("../../libmkl.so", "lib/libmkl.so"),
        ("../../../../elsewhere/a", None),
        ("/etc/a", None),
        ("../../../bin", None),
        ("../../..", None),
        (".", None),
    ],
)
def test_only_what_a_package_put_in_the_environment_is_a_part(path, part):
    assert parts_of(SITE, [Row(path, "", "")]) == ({part} if part else set())
