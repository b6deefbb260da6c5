"""`knowngood matrix`, with real uv and a real index."""

import platform
import random
import subprocess
import sys

from uv import find_uv_bin

from support import generated

STACK = """
[packages]
one = "*"
two = "*"

[[probes]]
name = "smoke"
command = ["python", "-c", "import one, two; two.use(one)"]
inputs = []
"""


def verdicts(ran):
    return {tuple(c["pins"].values()): (c["verdict"], c["evidence"]) for c in ran.result["cells"]}


def reason(ran, *versions):
    return next(c["reason"] for c in ran.result["cells"] if tuple(c["pins"].values()) == versions)


def test_static_agrees_with_the_known_matrix_and_installs_nothing(kg, index):
    generated.publish(index, 8, 8)
    ran = kg("matrix", kg.write("stack.toml", generated.STACK), "--static")
    assert ran.status == 0, ran
    assert verdicts(ran) == {
        (f"1.{r}", f"1.{c}"): ("untested", None)
        if generated.works(r, c, 8, 8)
        else ("fail", "static")
        for r in range(8)
        for c in range(8)
    }
    assert ran.result["trials"]["environments"] == 0
    assert reason(ran, "1.7", "1.0").endswith("A source build of addon could fix it.")
    assert "wouldn't fix it: engine 1.6 has no new in engine.api" in reason(ran, "1.6", "1.1")
    assert "1.7 ○ ○ b b b b b b" in ran.out
    assert ran.read("matrix.csv").count("\n") == 65


def test_cells_are_run_resumed_and_extended(kg, index):
    index.add("dep", "1")
    index.add("one", "1.0", {"one.py": "api = 1"}, ["dep"])
    index.add("one", "2.0", {"one.py": "api = 2"}, ["dep"])
    index.add("two", "1.0", {"two.py": "def use(one): assert one.api == 1, 'wrong api'"})
    index.add("two", "2.0", {"two.py": "def use(one): raise SystemExit(125)"}, ["one>=2"])
    stack = kg.write("stack.toml", STACK)
    dry = kg("matrix", stack, "--dry-run")
    assert "one 2.0, two 2.0" in dry.out and dry.result["trials"]["environments"] == 0

    first = kg("matrix", stack, "--jobs", "2")
    assert verdicts(first) == {
        ("2.0", "2.0"): ("unjudged", "cpu"),
        ("2.0", "1.0"): ("fail", "cpu"),
        ("1.0", "2.0"): ("fail", "resolved"),
        ("1.0", "1.0"): ("pass", "cpu"),
    }
    assert "smoke fails: AssertionError: wrong api" in reason(first, "2.0", "1.0")
    assert (first.status, first.result["trials"]["run"]) == (0, 3)

    # A dependency's release sends nothing back to be run, and a new row waits for a budget.
    index.add("dep", "2")
    index.add("one", "3.0", {"one.py": "api = 1"})
    kept = kg("matrix", stack, "--budget", "0")
    assert verdicts(kept) == verdicts(first) | {
        ("3.0", v): ("untested", None) for v in ("1.0", "2.0")
    }
    assert kept.result["trials"]["run"] == 0
    later = kg("matrix", stack)
    assert (verdicts(later)["3.0", "1.0"], later.result["trials"]["run"]) == (("pass", "cpu"), 2)

    # Another probe has no claim to these verdicts.
    other = kg("matrix", kg.write("stack.toml", STACK.replace("one)", "one); 1")), "--budget", "0")
    assert {verdict for verdict, _ in verdicts(other).values()} == {"untested", "fail"}


def test_drift_is_not_held_against_a_pair(kg, index, tmp_path):
    # On the release dates of `one` 1 and `two` 1, `dep` has no wheel yet.
    index.add("dep", "1", {"dep.py": "old = 1"}, uploaded="2024-02-03")
    index.add("dep", "2", {"dep.py": ""}, uploaded="2024-03-01")
    index.add("one", "1", {"one.py": "from dep import old"}, ["dep"], uploaded="2024-01-10")
    index.add("two", "1", {"two.py": "use = id"}, uploaded="2024-02-01")
    index.add("two", "2", {"two.py": "use = id"}, uploaded="2024-04-01")
    index.add("two", "3", {"two.py": ""}, uploaded="2024-05-01")
    ran = kg("matrix", kg.write("stack.toml", STACK))
    assert [verdict for verdict, _ in verdicts(ran).values()] == ["fail", "pass", "pass"]
    assert "With the dependencies of 2024-02-08, every probe passes" in reason(ran, "1", "1")
    assert "cannot import name 'old'" in reason(ran, "1", "1")
    assert "held back to those of one 1, every probe passes" in reason(ran, "1", "2")
    # The failure that is shown first is the pair's own, and not the one that drift put before it.
    assert "has no attribute 'use'" in reason(ran, "1", "3").partition("With those")[0]
    assert "1 ✗ ≈ ≈" in ran.out

    for line in ran.read("matrix.csv").splitlines()[2:]:
        install = line.rpartition(",")[2].replace("uv", find_uv_bin(), 1)
        command = f"{install} --dry-run --no-cache --python {sys.executable} --target {tmp_path}/t"
        said = subprocess.run(command, shell=True, capture_output=True, text=True, env=kg.env)
        assert "+ dep==1" in said.stderr, said.stderr


def test_one_group_is_on_disk_at_a_time(kg, index):
    for version in "12":
        bulk = random.Random(version).randbytes(1 << 14)
        index.add("core", version, {"core.py": "", f"bulk{version}": bulk})
        index.add("one", f"{version}.0", {"one.py": ""}, [f"core=={version}"])
    index.add("two", "1", {"two.py": "use = id"})
    # Wheels of 20 MB would make this slow, so the limit is lowered.
    lowered = "import knowngood.lab.matrix_cells as m; m.WORTH_CLEARING = 10_000"
    kg.write("small/sitecustomize.py", lowered)
    ran = kg("matrix", kg.write("stack.toml", STACK), "--with", "core", PYTHONPATH="small")
    assert [verdict for verdict, _ in verdicts(ran).values()] == ["pass", "pass"], ran
    assert {path.name for path in kg.cache.rglob("bulk?")} == {"bulk1"}


def test_a_cell_that_uv_refuted_stays_so_and_no_file_names_the_home(kg, index, tmp_path):
    index.add("one", "1", requires=["gone"])
    index.add("two", "1")
    words = "matrix", kg.write("stack.toml", STACK), "--env", f"DATA={tmp_path}/data"
    kg(*words, HOME=str(tmp_path))
    ran = kg(*words, "--budget", "0", HOME=str(tmp_path))
    assert verdicts(ran) == {("1", "1"): ("fail", "resolved")}
    assert '--env "DATA=${HOME}/data"' in ran.read("matrix.md")
    assert not [f.name for f in ran.folder.glob("*.*") if str(tmp_path) in f.read_text()]


def test_a_stack_needs_a_probe_that_can_run(kg):
    bare = '[packages]\nvllm = "*"\nlmcache = "*"\n'
    ran = kg("matrix", kg.write("stack.toml", bare))
    assert (ran.status, "has no probes" in ran.err) == (2, True)
    ran = kg("matrix", kg.write("stack.toml", bare + '[[probes]]\nname = "end_to_end"'))
    assert (ran.status, "every probe needs a GPU" in ran.out) == (4, True)


def test_other_endings(kg, index):
    index.add("one", "1", requires=["two>5"])
    index.add("two", "1")
    stack = kg.write("stack.toml", STACK)
    assert kg("matrix", stack, "--static").status == 1

    damaged = index.add("two", "6")
    damaged.write_bytes(b"x" * damaged.stat().st_size)
    ran = kg("matrix", stack, "--static")
    assert (ran.status, verdicts(ran)["1", "6"][0]) == (4, "unjudged")

    other = "x86_64" if platform.machine() == "aarch64" else "aarch64"
    foreign = kg("matrix", stack, "--platform", f"{other}-manylinux_2_35")
    assert (foreign.status, "Add --static" in foreign.err) == (2, True)

    alone = kg("matrix", kg.write("stack.toml", STACK.replace('two = "*"', "")))
    assert (alone.status, "needs two packages" in alone.err) == (2, True)
