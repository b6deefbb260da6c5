"""`check --record`. NVML's stand-in makes the GPU, a "Test GPU" of capability 9.0."""

import pytest

from knowngood.model.lock_header import LockHeader
from support import nvml
from support.images import Image, write_stack
from support.wheels import build_wheel

PROBE = f"""import app, os
assert app.WORKS or not os.environ.get("CUDA_VISIBLE_DEVICES")
if os.environ.get("CUDA_VISIBLE_DEVICES"):
    exec({nvml.CLAIM!r})
"""
RECORD = "check", "stack.toml", "--constraints", "lock.txt", "--record"


@pytest.fixture
def gpu(tmp_path):
    return nvml.installed(tmp_path / "nvml") | {"CUDA_VISIBLE_DEVICES": "0"}


@pytest.fixture
def search(kg, index):
    def search(*flags, works=True):
        index.add("app", "1.0", {"app.py": f"WORKS = {works}"})
        stack = write_stack(kg, {"app": "*"}, PROBE, '[env]\nMODE = "fast"')
        ran = kg("bisect", stack, "--lock", "lock.txt", *flags)
        assert ran.status == 0, ran
        return lock(kg)

    return search


def lock(kg):
    return (kg.folder / "lock.txt").read_text()


def test_a_pass_on_a_gpu_is_recorded_and_one_on_a_cpu_does_not_undo_it(kg, search, gpu):
    before = search("--gpu", "9.0")
    assert "# not run: any kernel on GPU 9.0" in before
    (kg.folder / "lock.txt").write_text(f"{before}# ours\n".replace("\n", "\r\n"), "utf-16")
    ran = kg(*RECORD, "--require", "gpu", **gpu)
    assert ran.status == 0, ran
    after = lock(kg)
    assert LockHeader.parse(after).get("evidence") == "gpu (on Test GPU)"
    gone, new = set(before.split("\n")), set(after.split("\n"))
    assert gone - new == {"# evidence: cpu", "# not run: any kernel on GPU 9.0"}
    assert new - gone == {"# evidence: gpu (on Test GPU)", "# gpus passed: 9.0", "# ours"}
    assert "Evidence: gpu (on Test GPU)" in ran.read("summary.md")

    assert "keeps its evidence" in kg(*RECORD).out
    assert lock(kg) == after


def test_a_failure_on_the_gpu_changes_nothing(kg, search, gpu):
    before = search(works=False)
    ran = kg(*RECORD, "--require", "gpu", **gpu)
    assert (ran.status, lock(kg)) == (1, before)


def test_a_lock_for_two_gpus_needs_a_pass_on_each(kg, search, gpu):
    search("--gpu", "8.0", "--gpu", "9.0")
    assert kg(*RECORD, **gpu).status == 0
    header = LockHeader.parse(lock(kg))
    assert (header.evidence, header.all("not run")) == ("cpu", ["any kernel on GPU 8.0"])

    kg.write("lock.txt", lock(kg).replace("gpus passed: 9.0", "gpus passed: 8.0"))
    assert kg(*RECORD, **gpu).status == 0
    header = LockHeader.parse(lock(kg))
    assert (header.evidence, header.gpus_passed) == ("gpu", ["8.0", "9.0"])


def test_a_check_of_something_else_is_refused(kg, search):
    before = search()
    kg.write("other.toml", (kg.folder / "stack.toml").read_text())
    for words, why in (
        ((*RECORD, "--env", "MODE=slow"), "differs from it in MODE"),
        (("check", "other.toml", *RECORD[2:]), "it is for stack.toml, not other.toml"),
        ((*RECORD[:3], "run-1/constraints-short.txt", "--record"), "not a full lock"),
        (("check", "stack.toml", "--record"), "Add --constraints"),
    ):
        ran = kg(*words)
        assert (ran.status, why in ran.err, lock(kg)) == (2, True, before), ran


def test_a_pin_by_address_must_be_the_one_that_is_installed(kg, search, gpu, tmp_path):
    before = search()
    wheel = build_wheel(tmp_path, "app", "2.0", {"app.py": "WORKS = True"})
    image = Image(tmp_path / "env", "uv", tmp_path)
    image.sh(f"pip install {wheel}", tmp_path)
    for address, status in (
        (f"{tmp_path.as_uri()}/app-2.0%2Bcu129-py3-none-any.whl", 4),
        (f"git+{tmp_path.as_uri()}@{'a' * 40}", 2),
        (wheel.as_uri(), 0),
    ):
        kg.write("lock.txt", before.replace("app==1.0", f"app @ {address}"))
        ran = kg(*RECORD, "--environment", image.folder, **gpu)
        assert (ran.status, "evidence: gpu" in lock(kg)) == (status, status == 0), ran
