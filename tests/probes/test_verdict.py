import signal

import pytest

from _rig import verdict

PLAIN = "import vllm\nwith verdict.plain_use():\n    vllm.work()"


def raising(error, package="vllm"):
    return {f"{package}/__init__.py": f"def work():\n    raise {error}"}


def test_a_pass_reports_its_stand_ins_and_no_device(run):
    ran = run("report.stand_in('a'); report.stand_in('a'); report.note('b')")
    assert (ran.status, ran.stand_ins, ran.notes) == (0, ["a"], ["b"])
    assert not hasattr(ran, "device")


def test_usage_reports_are_off_whatever_the_user_sets(run):
    ran = run("report.note(os.environ['LMCACHE_TRACK_USAGE'])", LMCACHE_TRACK_USAGE="true")
    assert ran.notes == ["false"]


def test_a_crash_in_plain_use_is_upstreams(run):
    ran = run(PLAIN, raising("KeyError('x')"))
    assert (ran.status, ran.error, ran.owner) == (1, "KeyError: 'x'", "vllm")


def test_an_import_that_breaks_is_upstreams(run):
    ran = run("import vllm", {"vllm/__init__.py": "from json import gone"})
    assert (ran.status, ran.owner) == (1, "vllm")


def test_a_bare_assertion_is_told_by_its_line(run):
    files = {"lmcache/__init__.py": "def work():\n    assert 1 == 2"}
    ran = run("import lmcache; lmcache.work()", files)
    assert (ran.status, ran.error) == (1, "AssertionError: assert 1 == 2")


@pytest.mark.parametrize(
    "probe",
    [
        "from vllm import moved",
        "import vllm.moved",
        "import vllm; vllm.work(renamed=1)",
        "import vllm; vllm.work()",  # given the probe's own objects, it may be their fault
        "raise SystemExit(0)",
    ],
)
def test_a_release_that_the_probe_does_not_understand_is_not_blamed(run, probe):
    assert run(probe, raising("KeyError('x')")).status == 125


@pytest.mark.parametrize(
    "error",
    [
        "RuntimeError('Found no NVIDIA driver on your system')",
        "MemoryError()",
        "OSError(98, 'Address already in use')",
        "RuntimeError('Failed to find C compiler')",
        "AttributeError('StandInLayer has no attribute x')",
    ],
)
def test_the_hosts_lacks_are_not_blamed_on_a_release(run, error):
    assert run(PLAIN, raising(error)).status == 125


def test_a_cuda_error_counts_only_on_a_gpu():
    logged = '  File "/x/lmcache/a.py", line 1, in f\n    g()\nRuntimeError: CUDA error: no kernel'
    assert isinstance(verdict.judge_logged(logged, on_gpu=True), verdict.Fail)
    assert isinstance(verdict.judge_logged(logged, on_gpu=False), verdict.Unjudged)


def test_a_childs_verdict_and_facts_reach_the_report(run):
    ran = run("""
        def work():
            report.stand_in("inner")
            raise verdict.Fail("wrong", "lmcache")
        children.run(work)
    """)
    assert (ran.status, ran.error, ran.owner, ran.stand_ins) == (1, "wrong", "lmcache", ["inner"])


@pytest.mark.parametrize(
    ("ending", "status"),
    [("os.abort()", 1), ("os._exit(0)", 125), ("os.kill(os.getpid(), 9)", -signal.SIGKILL)],
)
def test_a_child_that_dies_never_passes(run, ending, status):
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    assert run(f"{no_core}children.run(lambda: {ending})").status == status
