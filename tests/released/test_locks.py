"""Locks: what is written, and what is read back from those of 0.1.0."""

import re
import tomllib

import pytest

SHIPPED = ["shipped-header.txt", "shipped-mp-header.txt"]
ABSENT_PYTHON = 'python = "3.99"\n'


def header(text):
    return dict(re.findall(r"^# ([a-z][a-z -]*): (.*)", text, re.MULTILINE))


def pins(text):
    return [line.partition("  #")[0] for line in text.splitlines() if line and line[0] != "#"]


def stored(project, released, name):
    return project.localise(released.read(f"locks/{name}"))


def test_a_search_writes_the_same_locks(project, released):
    project.index.add("app", "3.0", requires=["base>=9"])
    project.index.add("base", "3.0", {"base.py": ""}, uploaded="2024-07-01")
    project.index.add("base", "4.0", {"base.py": "public = 4\n"}, uploaded="2025-01-01")
    flags = ("--as-of", "2024-12-31", "--cuda", "12.9", "--env", "MODE=a b", "--pass-env", "TOKEN")
    ran = project("bisect", "stack.toml", *flags, "--lock", "lock.txt", TOKEN="a-secret-value")

    released.same_run("search", ran)
    assert pins(project.read("lock.txt")) == pins(ran.read("constraints.txt"))
    for name in "constraints.txt", "constraints-short.txt":
        today = ran.read(name)
        then = project.localise(released.text(f"locks/{name}", today))
        assert pins(today) == pins(then)
        assert today.splitlines()[1] == then.splitlines()[1]  # the install command
        assert header(today).keys() >= header(then).keys()
        for key in header(then).keys() - {"platform", "scope"}:
            assert header(today)[key] == header(then)[key]
    packages = tomllib.loads(ran.read("pylock.toml"))["packages"]
    assert {package["name"]: package["version"] for package in packages} == ran.result["pins"]


def test_previous_keeps_pins_and_caps_and_knows_what_was_seen(project, released):
    for version in "3.0", "4.0":
        project.index.add("app", version, requires=["base>=9"])
    project.index.add("plug", "1.5", uploaded="2025-01-01")
    project.index.add("base", "2.5", {"base.py": "public = 1\n"}, uploaded="2025-01-01")
    lock = stored(project, released, "constraints.txt").replace("evidence: cpu", "evidence: gpu")
    project.write("lock.txt", lock)

    ran = project("bisect", "stack.toml", "--previous", "lock.txt", "--lock", "lock.txt")

    released.same_run("search-previous", ran)
    assert ran.result["pins"] == {"app": "2.0", "base": "2.0", "plug": "1.5"}
    assert "base<=2.0" in pins(ran.read("constraints-short.txt"))
    assert "app 4.0" in ran.read("summary.md")
    assert "app 3.0" not in ran.read("summary.md")
    assert project.read("lock.txt") == lock  # A cpu lock doesn't replace a gpu one.


@pytest.mark.parametrize("name", SHIPPED)
def test_previous_reads_what_a_shipped_lock_had_seen(project, released, name):
    project.index.add("vllm", "0.25.1")
    for version in "0.35.0", "0.36.0":
        project.index.add("vllm", version, requires=["base>=9"])
    stack = '[packages]\nvllm = "*"\nbase = "*"\n[[probes]]\nname = "p"\ncommand = ["true"]\n'
    lock = project.write("lock.txt", stored(project, released, name) + "vllm==0.25.1\n")
    ran = project("bisect", project.write("toy.toml", stack), "--previous", lock)
    assert ran.status == 0, ran
    news = ran.read("summary.md").partition("### Held back")[0]
    assert "vllm 0.36.0" in news
    assert "vllm 0.35.0" not in news


@pytest.mark.parametrize("name", ["constraints.txt", "constraints-short.txt", *SHIPPED])
def test_check_takes_the_python_and_the_scope_from_the_header(project, released, name):
    """A full lock is installed as it is, even a pin that nothing asks for. A short one is not."""
    project.index.add("spare", "1.0")
    lock = stored(project, released, name)
    lock += "app==2.0\nbase==2.0\nplug==1.0\n" if name in SHIPPED else ""
    project.write("lock.txt", lock + "spare==1.0\n")
    project.write("stack.toml", ABSENT_PYTHON + project.read("stack.toml"))

    ran = project("check", "stack.toml", "--constraints", "lock.txt")

    released.same_run("check-short-lock" if "short" in name else "check-lock", ran)
    assert ("spare" in ran.result["pins"]) == ("short" not in name)
