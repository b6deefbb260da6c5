from dataclasses import replace

import pytest
from packaging.version import Version

from knowngood.lab.keys import key_of
from knowngood.lab.runner import TrialSpec
from knowngood.model.errors import BadInput
from knowngood.model.pins import File
from knowngood.model.sources import Sources
from knowngood.model.stack import Probe
from knowngood.model.upgrade import LockVariables, Sides

HOST = {"python": "3.12.1", "platform": "x86_64-manylinux_2_36", "driver": "570", "gpu": "L4"}
WHEEL = File("lib", Version("1.0"), "lib-1.0-py3-none-any.whl", "http://127.0.0.1/lib", "a" * 64)
NAMES = ("run.py", "data/case.txt", "settings.yaml", "unrelated.txt")


def order_in(folder):
    (folder / "data").mkdir(parents=True)
    for name in NAMES:
        (folder / name).write_text(name)
    probe = Probe("smoke", ("python", "run.py"), folder, inputs=("data",))
    return TrialSpec(probe, (WHEEL,), Sources(), {"CONFIG": "settings.yaml"}, {"TOKEN": "a"}, 600)


def test_it_holds_both_sides_of_an_upgrade(tmp_path):
    spec, other = order_in(tmp_path), LockVariables({"MODE": "fast"})
    sides = Sides((WHEEL,), "3.12.1", tmp_path, LockVariables(), LockVariables())
    changes = [
        {},
        {"old_files": (replace(WHEEL, sha256="b" * 64),)},
        {"old_python": "3.11.7"},
        {"old_variables": other},
        {"new_variables": other},
    ]
    probes = [spec.probe, *(replace(spec.probe, sides=replace(sides, **c)) for c in changes)]
    assert len({key_of(replace(spec, probe=probe), HOST) for probe in probes}) == len(probes)


def test_everything_that_a_verdict_rests_on_changes_it(tmp_path):
    spec = order_in(tmp_path)
    orders = [
        spec,
        replace(spec, files=(replace(WHEEL, sha256="b" * 64),)),
        replace(spec, files=()),
        replace(spec, probe=replace(spec.probe, command=("python", "run.py", "-x"))),
        replace(spec, env={**spec.env, "MODE": "fast"}),
        replace(spec, passed={"TOKEN": "b"}),
        replace(spec, script="print()"),
    ]
    keys = [key_of(each, HOST) for each in orders]
    keys += [key_of(spec, HOST | {fact: "other"}) for fact in HOST]
    for name in NAMES[:3]:
        (tmp_path / name).write_text("edited")
        keys.append(key_of(spec, HOST))
    (tmp_path / "data/new.txt").touch()
    keys.append(key_of(spec, HOST))
    assert len(set(keys)) == len(keys)


def test_what_it_does_not_rest_on_leaves_it_alone(tmp_path):
    here, there = order_in(tmp_path / "here"), order_in(tmp_path / "there")
    (tmp_path / "there/unrelated.txt").write_text("edited")
    there = replace(there, timeout=5, files=(replace(WHEEL, url="file:///mirror/lib"),))
    assert key_of(here, HOST) == key_of(there, HOST)


def test_a_built_in_probe_is_its_source_and_what_that_imports(tmp_path):
    spec, script, rig = order_in(tmp_path), tmp_path / "run.py", tmp_path / "data/case.txt"
    spec = replace(spec, probe=Probe("run", script=script, support=(rig,)))
    keys = {key_of(spec, HOST)}
    for path in (script, rig):
        path.write_text("edited")
        keys.add(key_of(spec, HOST))
    assert len(keys) == 3


def test_inputs_reach_above_the_folder_and_through_links(tmp_path):
    spec = order_in(tmp_path / "top/here")
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/loop").symlink_to(tmp_path / "shared")
    (tmp_path / "top/here/data/link").symlink_to(tmp_path / "shared")
    for pattern, name in (("data", "shared/case.txt"), ("../", "top/app.py")):
        spec = replace(spec, probe=replace(spec.probe, inputs=(pattern,)))
        before = key_of(spec, HOST)
        (tmp_path / name).touch()
        assert key_of(spec, HOST) != before


def test_an_input_that_matches_nothing_is_bad_input(tmp_path):
    spec = order_in(tmp_path)
    with pytest.raises(BadInput, match="matches no file"):
        key_of(replace(spec, probe=replace(spec.probe, inputs=("dta/*",))), HOST)
    with pytest.raises(BadInput, match=r"is not a glob|matches no file"):  # the latter from 3.13
        key_of(replace(spec, probe=replace(spec.probe, inputs=("**.rs",))), HOST)
