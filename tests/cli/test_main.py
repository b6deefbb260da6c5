"""However a run ends, and whatever its streams are, the exit status and --json say so."""

import json
import subprocess
import sys

import pytest

from knowngood.cli import bisect
from knowngood.cli.main import main


@pytest.mark.parametrize(
    ("error", "exit_status", "status", "headline"),
    [
        (OSError(28, "No space left"), 3, "tool_error", "No space left."),
        (KeyError("https://me:pw@host/"), 3, "tool_error", "KeyError: 'https://host/'."),
        (KeyboardInterrupt(), 130, "interrupted", "Interrupted."),
    ],
)
def test_json_without_an_answer(error, exit_status, status, headline, monkeypatch, capsys):
    def run(*_):
        raise error

    monkeypatch.setattr(bisect, "run", run)
    monkeypatch.delenv("KNOWNGOOD_DEBUG", raising=False)
    assert main(["bisect", "--json"]) == exit_status
    result = json.loads(capsys.readouterr().out)
    assert (result["schema"], result["status"], result["culprits"]) == (1, status, [])
    assert result["headline"].endswith(headline)


@pytest.mark.parametrize("word", ["--unknown", "absent.toml"])
def test_json_for_bad_input(word, capsys):
    assert main(["bisect", word, "--json"]) == 2
    result = json.loads(capsys.readouterr().out)
    assert result["status"] == "bad_input" and word in result["headline"]
    assert main(["bisect", "--unknown", "--", "tool", "--json"]) == 2
    assert not capsys.readouterr().out


@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_other_systems_get_one_line(platform):
    code = (
        "import signal, sys; del signal.SIGHUP; sys.modules['fcntl'] = None\n"
        "from knowngood.cli.main import main\n"
        f"sys.platform = {platform!r}; sys.exit(main(['check']))"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ended.returncode == 2 and "only on Linux" in ended.stderr
    assert ended.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ('set -o pipefail; "$@" 2>&1 | true', 0),
        ('PYTHONIOENCODING=latin-1 "$@" 2>/dev/full <&- | grep -q "+ true"', 0),
        ('"$@" --json >&- 2>&-', 0),
        ('"$@" --json >/dev/full', 3),
    ],
)
def test_a_bad_stream_loses_no_answer(kg, index, line, status):
    index.add("lib", "1.0")
    kg.write("stack.toml", '[packages]\nlib = "*"\n[[probes]]\nname = "true"\ncommand = ["true"]\n')
    words, folder = kg.command("bisect", "stack.toml")
    ended = subprocess.run(["bash", "-c", line, "-", *words], cwd=kg.folder, env=kg.env)
    assert ended.returncode == status
    assert json.loads((folder / "result.json").read_text())["pins"] == {"lib": "1.0"}


def test_a_command_without_dashes_is_told_so(capsys):
    assert main(["bisect", "--bad", "bad.txt", "python", "-m", "app"]) == 2
    assert "Put `--` before the command" in capsys.readouterr().err
