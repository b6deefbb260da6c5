"""The fragment and its folder. tests/real builds them with a container engine."""

import json
import re
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from knowngood.inputs import shipped
from support.images import Image, write_stack
from support.wheels import build_wheel

AWKWARD = "it's $HOME ${PWD} \\n `x` %s"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def check_sh(ran, *words, **env):
    """The script's end, and what it would start knowngood with."""
    tool = ran.folder / "image/tool/knowngood"
    tool.mkdir(parents=True, exist_ok=True)
    (tool / "__main__.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    (tool / "__init__.py").touch()
    env["PATH"] = f"{sys.prefix}/bin:/usr/bin:/bin"
    script = ran.folder / "image/check.sh"
    ended = subprocess.run(["sh", script, *words], env=env, capture_output=True, text=True)
    return ended, ended.stdout and json.loads(ended.stdout)


def test_a_new_lock_changes_the_folder_and_not_the_fragment(kg, index):
    index.add("lib", "1.0")
    stack = write_stack(kg, {"lib": "*"}, "import lib", '[env]\nSEED = "0"')
    first, again = kg("bisect", stack), kg("bisect", stack, "--fresh")
    assert contents(first.folder / "image") == contents(again.folder / "image")

    index.add("lib", "2.0", {"lib.py": "raise ValueError"})
    same_pins = contents(kg("bisect", stack).folder / "image")
    assert dict(same_pins.items() - contents(first.folder / "image").items()).keys() == {
        "constraints.txt"
    }

    index.add("lib", "3.0", requires=["dependency"])
    index.add("dependency", "1.0")
    moved = kg("bisect", stack)
    assert moved.read("Dockerfile.fragment") == first.read("Dockerfile.fragment")
    assert re.findall(
        r"(?m)^(\S+) --hash=sha256:\w{64}$", moved.read("image/requirements.txt")
    ) == [
        "dependency===1.0",
        "lib===3.0",
    ]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_only_the_files_that_were_tried_are_installed(kg, index, tmp_path, own_bytecode, installer):
    own = build_wheel(kg.folder / "dist", "own", "1.0+dev", {"own.py": ""}, ["lib"])
    lib = index.add("lib", "1.0")
    ran = kg("bisect", write_stack(kg, {"own": f"dist/{own.name}"}, "import own, lib"))
    image = Image(tmp_path / "good", installer, own_bytecode, {"UV_CONSTRAINT": "/gone.txt"})
    image.build(ran, tmp_path / "root", last=-1)
    assert image.holds(own) and image.holds(lib)

    index.add("lib", "1.0", {"lib.py": "REPLACED = True"})
    other = Image(tmp_path / "bad", installer, own_bytecode)
    ended = other.build(ran, tmp_path / "other-root", last=-1, check=False)
    assert ended.returncode and "hash" in ended.stderr.lower()


def test_a_build_fails_if_its_variables_are_not_the_locks(kg, index):
    index.add("lib", "1.0")
    ran = kg("bisect", write_stack(kg, {"lib": "*"}, ""), "--env", f"TEXT={AWKWARD}")
    assert ran.read("Dockerfile.fragment").endswith("--in-build /run/knowngood-cache TEXT\n")
    assert check_sh(ran, "--in-build", "cache", "TEXT", TEXT=AWKWARD)[0].returncode == 0
    for names, value, why in (
        (["TEXT"], "old", "TEXT is 'old', and the lock has"),
        ([], AWKWARD, "they set nothing, and the lock sets TEXT"),
        (["DROPPED", "TEXT"], AWKWARD, "they set DROPPED TEXT, and the lock sets TEXT"),
    ):
        ended, started = check_sh(ran, "--in-build", "cache", *names, TEXT=value)
        assert (ended.returncode, started) == (1, "") and why in ended.stderr


def test_a_callers_deployment_and_gpu_take_the_place_of_the_locks(kg, index):
    index.add("lib", "1.0")
    stack = write_stack(kg, {"lib": "*"}, "", '[env]\nSEED = "0"')
    kg.write("model/config.json", '{"model_type": "llama"}')
    flags = "--deployment", "vllm serve model", "--gpu", "9.0", "--pass-env", "TOKEN"
    ran = kg("bisect", stack, *flags, "--env", "TEXT=it's", TOKEN="hunter2")
    env = {"SEED": "0", "TEXT": "it's"}
    ended, in_build = check_sh(ran, "--in-build", "cache", "SEED", "TEXT", **env)
    assert ended.returncode == 0, ended
    assert {"deployments/1.json", "SEED=0", "TEXT=it's", "9.0"} <= set(in_build)
    assert "TOKEN" not in in_build and "--secret id=TOKEN" in ended.stderr
    _, on_gpu = check_sh(ran, "--deployment", "/real.yaml", "--require", "gpu", TOKEN="hunter2")
    assert {"/real.yaml", "TOKEN", "gpu", "TEXT=it's"} <= set(on_gpu)
    assert not {"deployments/1.json", "SEED=0", "9.0"} & set(on_gpu)
    _, other = check_sh(
        ran, "--in-build", "cache", "SEED", "TEXT", **env, CHECK_DEPLOYMENT="vllm serve"
    )
    assert "vllm serve" in other and "deployments/1.json" not in other


def test_the_pins_of_knowngoods_own_dependencies_meet_what_it_declares():
    text = (shipped.CONSTRAINTS / "knowngood-requirements.txt").read_text()
    pinned = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", text))
    project = tomllib.loads((shipped.PROBES.parent / "pyproject.toml").read_text())["project"]
    for wanted in map(Requirement, project["dependencies"]):
        assert pinned[canonicalize_name(wanted.name)] in wanted.specifier
