"""Install mismatched pairs, hand `explain` the log alone, and run the pins that it offers.

    python benchmarks/explain.py WORK [GROUP_OR_CASE...]

Logs are kept in WORK, and so are the verdicts on pins that were already run.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

OFF_THE_NETWORK = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "LMCACHE_TRACK_USAGE": "false",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
}

Case = dict[str, Any]


def interpreter(minor: str) -> str:
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    return str(next(pyenv.glob(f"versions/{minor}.*/bin/python"), minor))


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def run(case: Case, offered: list[str], work: Path) -> tuple[bool, str]:
    """Run the case in a fresh environment, with `offered` in place of its pins of those names."""
    moved = set(map(name_of, offered))
    install = [pin for pin in case["install"] if name_of(pin) not in moved]
    force = [pin for pin in case.get("force", []) if name_of(pin) not in moved]
    folder = work / "environment"
    shutil.rmtree(folder, ignore_errors=True)
    uv, python = find_uv_bin(), str(folder / "bin" / "python")
    base = interpreter(case.get("python", "3.12"))
    subprocess.run([uv, "venv", "-q", "--python", base, folder], check=True)
    (folder / "force.txt").write_text("\n".join(force))
    (folder / "app.py").write_text(case["code"])
    command = [uv, "pip", "install", "-q", "--python", python, "--only-binary", ":all:"]
    command += ["--override", "force.txt"] if force else []
    command += ["--exclude-newer", case["date"]] if "date" in case else []
    env = os.environ | OFF_THE_NETWORK
    for step in ([*command, *install, *offered], [python, "app.py"]):
        done = subprocess.run(
            step, cwd=folder, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        if done.returncode and step[0] == uv and not offered:
            raise SystemExit(done.stdout)
        if done.returncode:
            break
    shutil.rmtree(folder)
    return done.returncode == 0, done.stdout


def explain(log: Path, cache: str) -> tuple[str, list[dict[str, Any]]]:
    command = [str(Path(sys.executable).with_name("knowngood")), "explain", str(log), "--json"]
    with tempfile.TemporaryDirectory() as folder:
        before = os.times()
        done = subprocess.run(
            [*command, "--run-dir", f"{folder}/run"],
            env=os.environ | {"KNOWNGOOD_CACHE_DIR": cache},
            capture_output=True,
            text=True,
        )
        spent = [now - then for now, then in zip(os.times(), before, strict=True)]
    if done.returncode not in (0, 4):
        raise SystemExit(done.stderr)
    took = f"{spent[4]:4.1f} s ({spent[2] + spent[3]:4.1f} CPU)"
    return took, json.loads(done.stdout).get("findings", [])


def works(name: str, case: Case, offered: list[str], work: Path) -> bool:
    kept = work / f"{name}.fixed.json"
    if not kept.exists() or json.loads(kept.read_text())["tried"] != [case, offered]:
        passed, output = run(case, offered, work)
        kept.write_text(json.dumps({"tried": [case, offered], "passed": passed, "output": output}))
    return bool(json.loads(kept.read_text())["passed"])


def measure(name: str, case: Case, work: Path, shared: str | None) -> bool:
    log = work / f"{name}.log"
    with tempfile.TemporaryDirectory() as cache:
        took, findings = explain(log, shared or cache)
        took = "" if shared else f"{took}, cached {explain(log, cache)[0]}"
    named = {package for finding in findings for package in finding["packages"]}
    offered = [pin for finding in findings for pin in finding["requirements"]]
    right = named == set(case["packages"])
    if not case["packages"]:
        print(f"{name:30} {'A FINDING' if findings else 'no finding'}  {took}", flush=True)
        return not findings
    mended = bool(offered) and works(name, case, offered, work)
    confidence = findings[0]["confidence"] if findings else "no finding"
    print(
        f"{name:30} packages {'right' if right else 'WRONG'}  pins {'work' if mended else 'FAIL'}"
        f"  {took}  {confidence}  {' '.join(offered)}",
        flush=True,
    )
    return right and mended


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("only", nargs="*", metavar="GROUP_OR_CASE")
    parser.add_argument("--logs-only", action="store_true", help="produce the failures, and stop")
    parser.add_argument("--cache", help="keep facts here for all cases, and time nothing")
    args = parser.parse_args()
    work = args.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    cases = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    cases = {n: c for n, c in cases.items() if not args.only or {n, c["group"]} & set(args.only)}
    for name, case in cases.items():
        if not (log := work / f"{name}.log").exists():
            passed, output = run(case, [], work)
            if passed:
                raise SystemExit(f"{name} doesn't fail.")
            log.write_text(output)
    if args.logs_only:
        return 0
    right = sum(measure(name, case, work, args.cache) for name, case in cases.items())
    print(f"{right} of {len(cases)} were right")
    return 0 if right == len(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
