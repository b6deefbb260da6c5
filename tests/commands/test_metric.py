"""`knowngood bisect --metric`, from end to end."""

import pytest

ENDS = ("--good", "lib==1.0", "--bad", "lib==1.2")
BENCH = """
import os, sys, lib
print("tokens:", lib.rate)
with open(sys.argv[1], "a") as runs:
    print(lib.rate, hasattr(sys, "_knowngood_traced"), file=runs)
"""


@pytest.fixture
def slower(kg, index):
    for version, rate in ("1.0", 100), ("1.1", 101), ("1.2", 60), ("1.3", 99):
        index.add("lib", version, {"lib.py": f"rate = {rate}"})
    kg.write("bench.py", BENCH)


def test_a_number_in_the_output_is_bisected_and_never_measured_under_the_tracer(
    kg, slower, tmp_path
):
    command = ("--", "python", "bench.py", tmp_path / "runs")
    ran = kg("bisect", *ENDS, "--metric", r"tokens: (\d+)", *command)

    assert ran.status == 0, ran
    (culprit,) = ran.result["culprits"]
    assert (culprit["last_good"], culprit["first_bad"]) == ("1.1", "1.2")
    assert culprit["metric"] == {"good": 101, "bad": 60}
    assert culprit["fixed_in"]["version"] == "1.3"
    assert "from 101 to 60 (-41%)" in ran.out
    assert "from 101 to 60" in ran.read(culprit["report"])
    runs = (tmp_path / "runs").read_text().splitlines()
    at_the_good_end = [run.split()[1] for run in runs if run.startswith("100")]
    assert at_the_good_end[0] == "True"
    assert set(at_the_good_end[1:]) == {"False"}


def test_a_regex_that_matches_nothing_is_named(kg, slower):
    ran = kg("bisect", *ENDS, "--metric", r"hits: (\d+)", "--", "python", "-c", "import lib")
    assert ran.result["status"] == "inconclusive"
    assert "matches no number" in ran.result["headline"]


def test_two_pythons_are_refused(kg):
    ran = kg("bisect", *ENDS, "--metric", "time", "--good-python", "3.9", "--", "true")
    assert ran.status == 2
    assert "--metric works on one Python" in ran.err
