"""`knowngood check`, from end to end."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest
from uv import find_uv_bin

from knowngood.lab import snapshots
from support.projects import make_project
from support.wheels import shared_object

STACK = """
[packages]
app = ">=5"
addon = "*"

[[probes]]
name = "smoke"
command = ["python", "-c", "import app; assert app.WORKS, 'wrong <answer>'"]
inputs = []
loads = ["addon/ops.so"]
"""


@pytest.fixture
def install(kg, index):
    kg.write("stack.toml", STACK)
    index.add("app", "1.0", {"app.py": "WORKS = True"})
    index.add("app", "2.0", {"app.py": "WORKS = False"})
    index.add("addon", "1.0")

    def install(*requirements):
        env = kg.env | {"UV_CACHE_DIR": str(kg.cache / "uv")}
        for words in (
            ("venv", "--python", sys.executable, "env"),
            ("pip", "install", "--python", "env", "--no-deps", *requirements),
        ):
            subprocess.run([find_uv_bin(), "-q", *words], cwd=kg.folder, env=env, check=True)
        return "stack.toml", "--environment", "env"

    return install


def causes(ran):
    return "\n".join(f"{f['confidence']}: {f['cause']}" for f in ran.result["findings"])


def test_an_environment_is_probed_offline_unchanged_and_compared_with_a_lock(kg, index, install):
    words = install("app==1.0", "addon")
    kg.write("lock.txt", "app==1.5\naddon==1.0\nunused==1\n")
    before, index.requests[:] = snapshots.take(kg.folder / "env"), []

    ran = kg("check", *words, "--constraints", kg.folder / "lock.txt", HOME=str(kg.folder))

    assert str(kg.folder) not in ran.out + ran.read("result.json") + ran.read("junit.xml")
    assert (ran.status, ran.result["status"], ran.result["evidence"]) == (0, "pass", "cpu"), ran
    assert ran.result["changes"] == [{"name": "app", "from": "1.5", "to": "1.0"}]
    assert index.requests == []
    assert snapshots.take(kg.folder / "env") == before
    assert not list((kg.folder / "env").rglob("__pycache__"))
    active = kg("check", "stack.toml", VIRTUAL_ENV=str(kg.folder / "env"))
    assert (active.status, active.result["trials"]["run"]) == (0, 1)


def test_a_lock_is_built_and_its_failure_gets_junit_and_a_report(kg, install):
    kg.write("lock.txt", "app==2.0\n")
    ran = kg("check", "stack.toml", "--constraints", "lock.txt")
    assert (ran.status, ran.result["pins"]) == (1, {"addon": "1.0", "app": "2.0"}), ran
    assert "uv chose addon 1.0" in ran.out
    suite = ElementTree.fromstring(ran.read("junit.xml"))[0]
    assert suite.get("failures") == "1"
    assert "wrong <answer>" in suite.find("testcase[@name='smoke']/failure").get("message")
    assert "wrong <answer>" in ran.read("reports/smoke/report.md")


def test_a_constraints_file_brings_the_ones_that_it_names(kg, index, install):
    index.add("addon", "2.0")
    kg.write("lock.txt", "app==1.0\n-c more.txt\n")
    kg.write("more.txt", "addon<2\n")
    ran = kg("check", "stack.toml", "--constraints", "lock.txt")
    assert (ran.status, ran.result["pins"]) == (0, {"addon": "1.0", "app": "1.0"}), ran


def test_what_is_missing_unmet_or_owned_twice_is_found(kg, index, install):
    index.add("one", "1.0", {"twice.py": "A = 1", "same.py": ""}, ["app>=3", "two[more]"])
    index.add("two", "1.0", {"twice.py": "A = 2", "same.py": ""}, ["gone; extra == 'more'"])
    ran = kg("check", *install("app==1.0", "one", "two"))
    assert ran.status == 1
    assert "confirmed: addon is missing." in causes(ran)
    assert "confirmed: one 1.0 requires app>=3, and 1.0 is installed." in causes(ran)
    assert "confirmed: two 1.0 requires gone, and it is missing." in causes(ran)
    assert "likely: one and two both own twice.py, with different contents" in causes(ran)


def test_libraries_built_for_different_cuda_majors_are_found(kg, index, install):
    def built_for(major):
        runtime = shared_object("int cudaFree;", soname=f"libcudart.so.{major}")
        return runtime, shared_object("int kernel;", link=[runtime])

    runtime, library = built_for(13)
    index.add(
        "app", "3.0", {"app.py": "WORKS = 1", "a/k.so": library, "a/libcudart.so.13": runtime}
    )
    index.add("addon", "2.0", {"addon/ops.so": built_for(12)[1]})
    ran = kg("check", *install("app==3.0", "addon==2.0"), "--cuda", "12.9")
    assert ran.status == 1
    assert "addon 2.0 for CUDA 12, app 3.0 for CUDA 13" in causes(ran)
    assert "ops needs libcudart.so.12, which no package in the environment holds" in causes(ran)
    assert "app 3.0 needs CUDA 13, and the target runs 12.9" in causes(ran)


def test_a_runtime_from_the_system_is_no_failure(kg, index, install, tmp_path):
    runtime = shared_object("int cudaFree;", soname="libcudart.so.12")
    (tmp_path / "libcudart.so.12").write_bytes(runtime)
    ops = shared_object("int kernel;", link=[runtime, f"-Wl,-rpath,{tmp_path}"])
    load = "import ctypes\nctypes.CDLL(__path__[0] + '/ops.so')"
    index.add("addon", "2.0", {"addon/__init__.py": load, "addon/ops.so": ops})
    ran = kg("check", *install("app==1.0", "addon==2.0"))
    assert ran.status == 0, ran
    assert "likely: addon 2.0's ops needs libcudart.so.12" in causes(ran)


def test_a_required_gpu_that_is_not_there_fails_and_says_why(kg, install):
    ran = kg("check", *install("app==1.0", "addon"), "--require", "gpu")
    assert (ran.status, ran.result["evidence"]) == (1, None)
    assert "gpu evidence was required, but" in ran.out
    assert ElementTree.fromstring(ran.read("junit.xml"))[0].get("failures") == "1"


def test_a_probe_cannot_claim_a_gpu_that_it_was_not_given(kg, install):
    words = install("app==1.0", "addon")
    claim = (
        """open(__import__('os').environ['KNOWNGOOD_REPORT'], 'w').write('{"device": "H100"}')"""
    )
    kg.write("claim.py", claim)
    kg.write("stack.toml", STACK.partition("command")[0] + 'command = ["python", "claim.py"]')
    assert kg("check", *words).result["evidence"] == "cpu"


def test_a_commands_repro_installs_what_came_from_an_index(kg, index, install):
    make_project(kg.folder / "mine", "mine", {"mine.py": ""})
    install("app==2.0", "./mine")
    check = "import app; assert app.WORKS, 'wrong'"
    assert kg("check", "--environment", "env", "--", "python", "-c", check).status == 1
    (repro,) = kg.folder.glob("*/reports/command/repro.py")
    assert '# dependencies = [\n#     "app==2.0",\n# ]' in repro.read_text()
    command = [find_uv_bin(), "run", "-q", "--python", sys.executable, repro]
    env = kg.env | {"UV_CACHE_DIR": str(kg.cache / "uv")}
    assert (
        "AssertionError: wrong"
        in subprocess.run(command, env=env, capture_output=True, text=True).stderr
    )


def test_a_lock_of_other_packages_is_told_whose_probes_were_meant(kg, install):
    ran = kg("check", *install("app==1.0")[1:])
    assert ran.status == 1
    assert "No probe of vllm-lmcache could run. To check other packages" in ran.out
