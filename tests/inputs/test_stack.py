"""Stack files and `--with`."""

import re
from pathlib import Path

import pytest

from knowngood.inputs import shipped
from knowngood.inputs.probes import built_in, built_in_names
from knowngood.inputs.shipped import default_stack
from knowngood.inputs.stack import (
    MAX_BYTES,
    narrow,
    parse_stack,
    read_stack,
)
from knowngood.inputs.text import decode
from knowngood.model.errors import BadInput
from support.damage import damaged

STACK = """\
python = "3.12"

[packages]
App = ">=0.8.5"
"lib[fast]" = "*"
exact = "1.2"
local = "dist/local-1.0+cu129-py3-none-any.whl"
remote = { url = "https://wheels.test/remote-2-py3-none-any.whl", extras = ["x"] }

[target]
cuda = "13.0"
gpu = ["8.9", "9.0"]

[sources]
index = "https://wheels.test/{app}/cu129"
find-links = ["dist/{app}"]
override = ["nccl==2.27"]
build = ["Lib"]

[env]
SEED = 0

[[probes]]
name = "smoke"
command = ["python", "smoke.py"]
inputs = ["smoke.py"]
imports = ["app.core"]

[[probes]]
name = "second"
command = "pytest -k 'a b'"
"""


def parse(text):
    return parse_stack(text, "stack.toml", Path("/project"))


def test_every_key():
    stack = parse(STACK)
    assert [str(requirement) for requirement in stack.packages.values()] == [
        "app>=0.8.5",
        "lib[fast]",
        "exact==1.2",
        "local @ file:///project/dist/local-1.0%2Bcu129-py3-none-any.whl",
        "remote[x] @ https://wheels.test/remote-2-py3-none-any.whl",
    ]
    assert (stack.python, stack.cuda, stack.gpus) == ("3.12", "13.0", ("8.9", "9.0"))
    assert stack.env == {"SEED": "0"}
    assert stack.sources.indexes == ("https://wheels.test/{app}/cu129",)
    assert stack.sources.find_links == ("/project/dist/{app}",)
    assert ([str(r) for r in stack.sources.overrides], stack.sources.build) == (
        ["nccl==2.27"],
        {"lib"},
    )
    assert [(p.command, p.inputs, p.imports) for p in stack.probes] == [
        (("python", "smoke.py"), ("smoke.py",), ("app.core",)),
        (("pytest", "-k", "a b"), None, ()),
    ]


@pytest.mark.parametrize(
    "data",
    [
        STACK.encode("utf-8-sig"),
        STACK.replace("\n", "\r\n").encode("utf-16"),
        f"```toml\n{STACK}```\n".encode(),
        f"# Voilà\n{STACK}".encode("cp1252"),
    ],
    ids=["bom", "powershell", "fenced", "cp1252"],
)
def test_same_stack_however_it_was_saved(data):
    assert parse(decode(data, "stack.toml")) == parse(STACK)


def test_a_value_in_another_encoding_is_refused_and_not_misread():
    with pytest.raises(BadInput, match="line 1: title holds bytes that are not UTF-8"):
        parse(decode(f'title = "Voilà"\n{STACK}'.encode("cp1252"), "stack.toml"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"3.12"', "3.10", "line 1: .*quotes"),
        ('"3.12"', "\u201c3.12\u201d", "line 1: .*curly"),
        ("[packages]", "[pakages]", "line 3: .*Did you mean packages"),
        ('App = ">=0.8.5"', "App >= 0.8.5", "line 4: .*in quotes"),
        (">=0.8.5", "^0.8.5", "line 4: .*not a version range"),
        (">=0.8.5", ">2,<1", "line 4: no version"),
        ("exact", "app", "line 6: .*twice"),
        ("local =", "other =", "line 7: .*holds local"),
        ('"8.9"', '"sm_89"', "line 12: .*compute capability"),
        ("{app}/cu129", "{ap}/cu129", "line 15: .*ap, which is not in the stack"),
        ("find-links", "find_links", "line 16: .*Did you mean find-links"),
        ("nccl==2.27", "nccl=2.27", "line 17: "),
        ("inputs", "input", "line 26: .*Did you mean inputs"),
        ("second", "smoke", "line 30: two probes"),
        ("-k 'a b'", "a && b", "line 31: .*for a shell"),
    ],
)
def test_a_mistake_is_named_with_its_line(old, new, message):
    with pytest.raises(BadInput, match=message):
        parse(STACK.replace(old, new, 1))


def test_damage_gives_a_stack_or_names_its_line():
    for text in (STACK, STACK.partition("[target]")[0]):
        for data in damaged(text.encode()):
            try:
                assert parse(decode(data, "stack.toml")).packages
            except BadInput as error:
                assert re.search(r"line \d", error.cause), data


def test_a_huge_file_is_refused(tmp_path):
    (tmp_path / "s.toml").write_text(STACK + "#" * MAX_BYTES)
    with pytest.raises(BadInput, match="larger than 1 MiB"):
        read_stack(str(tmp_path / "s.toml"))


def test_shipped_stacks_and_probes():
    assert read_stack(None).name == default_stack()
    for name in shipped.stacks():
        assert all(probe.script.is_file() for probe in read_stack(name).probes)
    with pytest.raises(BadInput, match=f"Did you mean {default_stack()}"):
        read_stack(default_stack()[:-1])
    with pytest.raises(BadInput, match=f"Did you mean {built_in_names()[0]}"):
        built_in(built_in_names()[0][:-1])


def test_with_narrows_in_place_or_adds_last():
    stack = narrow(parse(STACK), ["New", "APP<2", "lib[more]==3", "local>=1"])
    assert list(stack.packages) == ["app", "lib", "exact", "local", "remote", "new"]
    assert str(stack.packages["app"]) == "app<2,>=0.8.5"
    assert str(stack.packages["lib"]) == "lib[fast,more]==3"
    assert stack.packages["local"].url


@pytest.mark.parametrize("text", ["app<0.5", "local==2", "app=1", "app; os_name == 'nt'"])
def test_with_refuses(text):
    with pytest.raises(BadInput, match="--with"):
        narrow(parse(STACK), [text])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.in", "flask\nrequests>=2\n"),
        ("requirements.txt", "flask==2.2.2\n"),
        ("uv.lock", 'version = 1\n[[package]]\nname = "flask"\n' + "#" * MAX_BYTES),
        ("pylock.toml", 'lock-version = "1.0"\n[[packages]]\nname = "flask"\n'),
        ("pyproject.toml", '[project]\nname = "app"\n'),
    ],
    ids=lambda value: value[:16],
)
def test_a_package_list_given_as_the_stack_is_sent_to_its_flag(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(BadInput, match="is not a stack file") as refusal:
        read_stack(str(tmp_path / name))
    assert "check --constraints" in refusal.value.next_step


def test_a_folder_given_as_the_stack_is_sent_to_its_flag(tmp_path):
    with pytest.raises(BadInput, match="is a folder") as refusal:
        read_stack(str(tmp_path))
    assert "check --environment" in refusal.value.next_step


@pytest.mark.parametrize("start", ['[packages]\napp = "*"', 'packages = { app = "*" }'])
def test_a_stack_file_may_have_the_name_of_a_package_list(tmp_path, start):
    (tmp_path / "stack.txt").write_text(f'{start}\n[[probes]]\nname = "p"\ncommand = "true"\n')
    assert list(read_stack(str(tmp_path / "stack.txt")).packages) == ["app"]
