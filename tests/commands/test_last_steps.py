"""A step that fails after the answer is proved costs only that step."""

import contextlib
import json
import os
from unittest import mock

import pytest

from knowngood.cli.main import main
from knowngood.model.errors import ToolError

STACK = '[packages]\nlib = "*"\n[[probes]]\nname = "p"\ncommand = ["python", "check.py"]\n'
HUNT = ("bisect", "--good", "lib==1.0", "--bad", "lib==1.1", "--", "python", "check.py")


@pytest.mark.parametrize(
    ("words", "steps", "status", "missing"),
    [
        (HUNT, ["fixes.find_fix", "reports.make_repro"], 0, ["an upgrade", "The repro"]),
        (
            ("bisect", "stack.toml"),
            ["reports.make_repro", "reports.write_report", "stack_answer.write_fragment"],
            0,
            ["The repro", "The report", "an image"],
        ),
        (
            ("check", "stack.toml", "--constraints", "bad.txt"),
            ["reports.write_report"],
            1,
            ["report"],
        ),
        pytest.param(HUNT, ["locks.verified"], 3, ["The lock"], id="lock-check"),
        pytest.param(
            ("bisect", "stack.toml"), ["finish.write_lock"], 3, ["The lock"], id="lock-write"
        ),
    ],
)
def test_the_answer_stands(kg, index, words, steps, status, missing):
    result = with_failing(kg, index, words, steps, status)
    assert result["pins"] == {"lib": "1.1" if status == 1 else "1.0"}
    for what, note in zip(missing, result["notes"][: len(missing)], strict=True):
        assert what in note and "The index is down." in note


def with_failing(kg, index, words, steps, status):
    for version in ("1.0", "1.1"):
        index.add("lib", version, {"lib.py": f"ok = {version == '1.0'}\n"})
    kg.write("check.py", "import lib; assert lib.ok\n")
    kg.write("stack.toml", STACK)
    kg.write("bad.txt", "lib==1.1\n")
    command, folder = kg.command(*words)
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, kg.env, clear=True))
        stack.enter_context(contextlib.chdir(kg.folder))
        for step in steps:
            error = ToolError("The index is down.", "Try again.")
            stack.enter_context(mock.patch(f"knowngood.commands.{step}", side_effect=error))
        assert main(command[3:]) == status
    return json.loads((folder / "result.json").read_text())
