"""A stack search beside an earlier lock, from end to end."""

import re
import shutil

from support.labs import STACK

SMOKE = "import engine\nassert engine.WORKS, 'wrong answer'\n"


def publish(index, numbers, works=lambda number: number < 5):
    for number in numbers:
        code = {"engine.py": f"WORKS = {works(number)}\n"}
        index.add("engine", f"1.{number}", code, uploaded=f"2024-01-{number + 1:02}")


def search(kg, *flags, smoke=SMOKE):
    """The answer, and the releases that were run, with nothing in the cache."""
    shutil.rmtree(kg.cache, ignore_errors=True)
    kg.write("smoke.py", smoke)
    ran = kg("bisect", kg.write("stack.toml", STACK.replace('store = "*"\n', "")), *flags)
    assert ran.status == 0, ran
    logs = "".join(log.read_text() for log in ran.folder.glob("trials/*.log"))
    return ran.result["pins"]["engine"], set(re.findall(r"pins: engine==1\.(\d+)", logs))


def test_the_lock_that_will_be_replaced_guides_the_search_unless_it_is_fresh(kg, index):
    publish(index, range(20))
    first = search(kg, "--lock=lock.txt", "--jobs=1")
    assert first[0] == "1.4" and len(first[1]) > 6
    assert search(kg, "--lock=lock.txt") == ("1.4", {"19", "18", "5", "4"})
    assert search(kg, "--lock=lock.txt", "--jobs=1", "--fresh") == first


def test_a_command_never_runs_beside_itself(kg, index):
    publish(index, range(10))
    shared = "import os, time\nos.mkdir('busy')\ntime.sleep(0.1)\nos.rmdir('busy')\n"
    assert search(kg, "--jobs=2", smoke=shared + SMOKE)[0] == "1.4"


def test_an_edited_command_that_fails_only_on_the_newest_moves_the_lock(kg, index):
    publish(index, range(12), lambda number: number < 11)
    strict = "import importlib.metadata as m\nassert m.version('engine') == '1.0', 'wrong answer'"
    assert search(kg, "--lock=lock.txt", smoke=strict)[0] == "1.0"
    assert search(kg, "--lock=lock.txt")[0] == "1.10"


def test_a_new_release_that_works_is_found_whatever_the_earlier_lock_says(kg, index):
    publish(index, range(10))
    search(kg, "--lock=lock.txt")
    publish(index, [10, 11], lambda number: number == 10)
    assert search(kg, "--previous=lock.txt")[0] == "1.10"


def test_a_file_that_is_no_lock_guides_nothing(kg, index):
    publish(index, range(8))
    kg.write("lock.txt", "\x00 not a lock {{{\n")
    assert search(kg, "--lock=lock.txt")[0] == "1.4"
