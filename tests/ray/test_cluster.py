import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

from support import labs, nvml
from support.labs import alive, noted_pids, wait_for
from support.wheels import build_wheel


def started(kg, *arguments):
    words, folder = kg.command(*arguments)
    run = subprocess.Popen(words, cwd=kg.folder, env=kg.env, stderr=subprocess.PIPE, text=True)
    return run, folder


def test_the_nodes_have_nothing_but_ray():
    python = Path(os.environ["RAY_NODES_VENV"], "bin/python")
    for module in ("knowngood", "uv", "platformdirs", "pynvml"):
        assert subprocess.run([python, "-I", "-c", f"import {module}"], cwd="/").returncode


def test_a_hunt_with_local_wheels_stays_on_the_warm_node(cluster, kg, tmp_path):
    for minor in range(4):
        build_wheel(tmp_path / "wheels", "lib", f"1.{minor}", {"lib.py": f"ok = {minor < 2}"})
    kg.write("data/expected.txt", "True")
    kg.write("check.py", "import lib\nassert str(lib.ok) == open('data/expected.txt').read()\n")
    ends = ["--good", "lib==1.0", "--bad", "lib==1.3", "--find-links", tmp_path / "wheels"]
    ran = kg("bisect", *ends, "--ray", cluster.address, "--", "python", "check.py")
    [culprit] = ran.result["culprits"]
    assert (culprit["last_good"], culprit["first_bad"]) == ("1.1", "1.2"), ran
    assert ran.result["probes"][0]["node"] in ("one", "two")
    assert ran.result["trials"]["environments"] == 4  # Each rerun found its environment.


def test_check_runs_on_a_node_and_refuses_a_local_environment(cluster, kg, index):
    labs.publish(index)
    kg.write("smoke.py", labs.SMOKE)
    stack = kg.write("stack.toml", labs.STACK)
    lock = kg.write("lock.txt", "".join(f"{n}=={v}\n" for n, v in labs.ANSWER.items()))
    ran = kg("check", stack, "--constraints", lock, "--ray", cluster.address)
    assert ran.result["status"] == "pass" and ran.result["probes"][0]["node"], ran
    ran = kg("check", stack, "--environment", os.environ["RAY_NODES_VENV"], "--ray", "auto")
    assert ran.status == 2 and "can't be probed on a cluster" in ran.err, ran


def test_ctrl_c_ends_the_probe_on_its_node(cluster, kg, index, tmp_path):
    labs.publish(index)
    note = tmp_path / "pids"
    kg.write(
        "smoke.py",
        "import os, time\n"
        f"print(os.getpid(), file=open({str(note)!r}, 'w'), flush=True)\ntime.sleep(600)",
    )
    run, _ = started(kg, "bisect", kg.write("stack.toml", labs.STACK), "--ray", cluster.address)
    [pid] = wait_for(lambda: noted_pids(note), 180)
    run.send_signal(signal.SIGINT)
    assert run.wait(60) == 130
    wait_for(lambda: not alive(pid) and not list(cluster.folder.glob("kg-*")))
    assert not labs.stored(kg.cache)


def test_trials_go_to_the_node_with_the_targets_gpu(cluster, kg, index, tmp_path):
    """The GPU is a stand-in for NVML's library. Ray, and the choice of node, are real."""
    labs.publish(index)
    cluster.start("gpu", nvml.installed(tmp_path / "nvml"), num_gpus=1)
    kg.write("smoke.py", nvml.CLAIM)
    lock = kg.write("lock.txt", "".join(f"{n}=={v}\n" for n, v in labs.ANSWER.items()))
    flags = ["--constraints", lock, "--gpu", "9.0", "--require", "gpu", "--ray", cluster.address]
    try:
        ran = kg("check", kg.write("stack.toml", labs.STACK), *flags)
    finally:
        cluster.kill("gpu")
    assert (ran.result["status"], ran.result["evidence"]) == ("pass", "gpu"), ran
    assert ran.result["probes"][0]["node"] == "gpu"
    assert "The node one is left out" in ran.err


def test_the_matrix_is_the_same_when_a_node_is_killed_midway(cluster, kg, index, tmp_path):
    labs.publish(index)
    trap, note = tmp_path / "trap", tmp_path / "pids"
    # Once the trap is set, a probe on the node `two` waits there to be killed with it.
    kg.write(
        "smoke.py",
        f"""import os, sys, time
if os.path.exists({str(trap)!r}) and "/two/" in sys.prefix:
    print(os.getpid(), file=open({str(note)!r}, "w"), flush=True)
    time.sleep(600)
{labs.SMOKE}""",
    )
    stack = kg.write("stack.toml", labs.STACK)
    local = kg("matrix", stack, "--as-of", "2025-01-01").result["cells"]
    assert {cell["verdict"] for cell in local} == {"pass", "fail"} and len(local) == 12
    shutil.rmtree(kg.cache)

    flags = ["--as-of", "2025-01-01", "--jobs", "2", "--ray", cluster.address]
    run, folder = started(kg, "matrix", stack, *flags)
    said = []
    for line in run.stderr:
        said.append(line)
        if all(f", {name})" in "".join(said) for name in ("one", "two")):
            break
    trap.touch()
    wait_for(lambda: noted_pids(note) or run.poll() is not None, 180)
    cluster.kill("two")
    said.append(run.communicate(timeout=300)[1])
    assert run.returncode == 0 and "The node two was lost" in said[-1], said
    assert json.loads((folder / "result.json").read_text())["cells"] == local
    assert {entry.run.node for entry in labs.stored(kg.cache)} == {"one", "two"}
    assert not labs.false_verdicts(kg.cache)
    assert not list(cluster.folder.glob("*/ledger.sqlite"))
