"""What knowngood adds to bare uv and the probes, and to the start of bare Python."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from speed_clock import KNOWNGOOD, UV, Cost, heading, interpreter, median, row, run, timed

from knowngood.inputs.stack import read_stack
from knowngood.model.stack import Probe, Stack


def of_help() -> None:
    heading("Command", "Median of 21", "More than bare Python")
    program = Path(sys.executable).with_name("knowngood")
    commands: dict[str, list[str | Path]] = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "knowngood --help": [program, "--help"],
        "knowngood bisect --help": [program, "bisect", "--help"],
    }
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(21):
        for name, command in commands.items():
            with timed() as cost:
                run(command)
            costs[name].append(cost)
    for name, each in costs.items():
        row(name, median(each), median(each) + median(costs["python -c pass"]) * -1)


def of_trials(folder: Path, name: str | None, lock: Path, only: Sequence[str], rounds: int) -> None:
    """`check --constraints` against a script that installs the lock and runs the same probes.

    Both keep bytecode between rounds, and the first round, which fills every cache, isn't counted.
    """
    stack = read_stack(name)
    probes = [p for p in stack.probes if p.gpu != "needs" and (not only or p.name in only)]
    check = [*KNOWNGOOD, "check", *filter(None, [name]), "--constraints", str(lock), "--jobs=1"]
    check += [f"--run-dir={folder}/run", *(f"--probe={probe.name}" for probe in probes)]
    place, python = folder / "bare", interpreter(stack.python)
    bytecode = {"PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    bare, ours = list[Cost](), list[Cost]()
    for _ in range(1 + rounds):
        with timed() as cost:
            _install(lock, python, place)
            _one_by_one(stack, probes, place, bytecode)
            run(["rm", "-rf", place])
        bare.append(cost)
        with timed() as cost:
            run(check, env={"CUDA_VISIBLE_DEVICES": ""})
        ours.append(cost)
        print(f"bare {bare[-1]}, ours {ours[-1]}", file=sys.stderr)
    shutil.rmtree(folder / "bytecode", ignore_errors=True)
    heading("Probes", "Bare uv and the probes", "knowngood check", "Ratio")
    theirs, own = median(bare[1:]), median(ours[1:])
    row(", ".join(probe.name for probe in probes), theirs, own, own.over(theirs))


def of_check(folder: Path, name: str | None, lock: Path) -> None:
    """`check --environment` against its probes one by one. Neither side starts with bytecode."""
    stack, place = read_stack(name), folder / "checked"
    _install(lock, interpreter(stack.python), place)
    probes = [probe for probe in stack.probes if probe.gpu != "needs"]
    heading("One by one", "knowngood check", "Ratio")
    with timed() as theirs:
        _one_by_one(stack, probes, place, {"PYTHONDONTWRITEBYTECODE": "1"})
    check = [*KNOWNGOOD, "check", *filter(None, [name]), f"--environment={place}"]
    env = {"KNOWNGOOD_CACHE_DIR": str(folder / "empty"), "CUDA_VISIBLE_DEVICES": ""}
    with timed() as own:
        run([*check, f"--run-dir={folder}/run"], env=env)
    row(theirs, own, own.over(theirs))


def _install(lock: Path, python: Path, place: Path) -> None:
    run([UV, "venv", "--python", python, place])
    run([UV, "pip", "install", "--python", place, "--no-deps", "--requirements", lock])


def _one_by_one(stack: Stack, probes: Sequence[Probe], place: Path, more: dict[str, str]) -> None:
    env = {**stack.env, **more, "CUDA_VISIBLE_DEVICES": ""}
    env["PATH"] = f"{place}/bin{os.pathsep}{os.environ['PATH']}"
    for probe in probes:
        run(probe.command or ("python", str(probe.script)), stack.folder, env)
