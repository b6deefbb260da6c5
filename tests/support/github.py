"""Run a workflow's own steps, against a real git remote.

GitHub's parts have stand-ins: its actions, `gh`, and `pip install` of knowngood, which is here.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
_GH = """\
import json, os, pathlib, sys
store, words = pathlib.Path(os.environ["PULLS"]), sys.argv[1:]
pulls = json.loads(store.read_text())
flags = dict(zip(words, words[1:]))
opened = [pull for pull in pulls if pull["open"]]
body = pathlib.Path(flags["--body-file"]).read_text() if "--body-file" in flags else ""
if words[1] == "list":
    print("1" * len(opened))
elif words[1] == "create":
    assert not opened
    pulls.append({"open": True, "title": flags["--title"], "body": body})
elif words[1] == "comment":
    opened[0].setdefault("comments", []).append(body)
else:
    opened[0] |= {"title": flags["--title"], "body": body} if body else {"open": False}
store.write_text(json.dumps(pulls))
"""


def git(folder, *words):
    who = "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    ended = subprocess.run(["git", *who, *words], cwd=folder, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.strip()


def evaluate(expression, context):
    def python(token):
        if token[0][0] == "'":
            return token[0]
        fixed = {"&&": " and ", "||": " or ", "!": " not ", "always()": "1", "cancelled()": "0"}
        fixed["failure()"] = repr(context.get("job.status") == "failure")
        return fixed.get(token[0]) or repr(context.get(token[0], ""))

    bare = expression.strip().removeprefix("${{").removesuffix("}}")
    tokens = r"'[^']*'|&&|\|\||!(?!=)|[a-z][\w.-]*(?:\(\))?"
    return eval(f"({re.sub(tokens, python, bare)})")


def filled(text, context):
    return re.sub(r"\$\{\{.*?\}\}", lambda found: str(evaluate(found[0], context)), str(text))


class GitHub:
    """Its remote starts with what `kg.folder` holds, which becomes a clone of it."""

    def __init__(self, kg):
        self.folder, self.clone = kg.folder.with_name("github"), kg.folder
        self.remote, tools = self.folder / "remote.git", self.folder / "bin"
        tools.mkdir(parents=True)
        for name, script in {
            "gh": f"#!{sys.executable}\n{_GH}",
            "pip": "#!/bin/sh\n",
            "pipx": "#!/bin/sh\n",
            "python": f'#!/bin/sh\nexec {sys.executable} "$@"',
            "python-for-action": f'#!/bin/sh\nmkdir "$3" && ln -s {tools} "$3/bin"',
            "knowngood": f'#!/bin/sh\nexec {sys.executable} -m knowngood "$@"',
        }.items():
            (tools / name).write_text(script)
            (tools / name).chmod(0o755)
        self._pulls = self.folder / "pulls.json"
        self._pulls.write_text("[]")
        self.env = kg.env | {"PATH": f"{tools}:{kg.env['PATH']}", "PULLS": str(self._pulls)}
        self.runs, self.log, self.summary = 0, "", ""
        git(self.folder, "init", "--bare", "-b", "main", self.remote)
        git(self.clone, "init", "-b", "main")
        git(self.clone, "remote", "add", "origin", self.remote)
        self.push("Start")

    @property
    def pulls(self):
        return json.loads(self._pulls.read_text())

    def push(self, message, branch="main"):
        git(self.clone, "switch", "-C", branch)
        git(self.clone, "add", "--all")
        git(self.clone, "commit", "-m", message)
        git(self.clone, "push", "origin", branch)

    def open(self):
        self._pulls.write_text(json.dumps([*self.pulls, {"open": True}]))

    def merge(self, branch):
        git(self.clone, "pull", "--ff-only", "origin", branch)
        git(self.clone, "push", "origin", "main", f":{branch}")
        self._pulls.write_text(json.dumps([pull | {"open": False} for pull in self.pulls]))

    def run(self, path, context, env=None, runners=None):
        """Returns each job's result. `runners` has the variables of a job's machine, by label."""
        workflow, results = yaml.safe_load(path.read_text()), {}
        self.runs, self.log, self.summary = self.runs + 1, "", ""
        context, env = dict(context), {**workflow.get("env", {}), **(env or {})}
        for name, job in workflow["jobs"].items():
            results[name] = "skipped"
            context["job.status"] = "failure" if "failure" in results.values() else "success"
            if evaluate(job.get("if", "1"), context):
                place = self.folder / f"run-{self.runs}" / name
                (place / "temp").mkdir(parents=True)
                own = context | {"runner.temp": str(place / "temp")}
                machine = (runners or {}).get(filled(job["runs-on"], own), {})
                results[name] = self._steps(
                    job["steps"], place, own, machine | env | job.get("env", {})
                )
                for key, value in job.get("outputs", {}).items():
                    context[f"needs.{name}.outputs.{key}"] = filled(value, own)
            context[f"needs.{name}.result"] = results[name]
        return results

    def _steps(self, steps, place, context, env):
        context["job.status"] = "success"
        context |= {f"env.{name}": filled(value, context) for name, value in env.items()}
        for step in steps:
            condition = step.get("if", "1")
            regardless = re.search(r"always\(|failure\(|cancelled\(", condition)
            if (regardless or context["job.status"] == "success") and evaluate(condition, context):
                variables = {k: filled(v, context) for k, v in (env | step.get("env", {})).items()}
                do = self._uses if "uses" in step else self._script
                if not do(step, place, context, variables):
                    context["job.status"] = "failure"
        return context["job.status"]

    def _script(self, step, place, context, env):
        output, summary = place / "output", place / "summary"
        output.write_text("")
        summary.write_text("")
        files = {"GITHUB_OUTPUT": output, "GITHUB_STEP_SUMMARY": summary}
        files |= {"RUNNER_TEMP": place / "temp", "GITHUB_ACTION_PATH": ROOT}
        ended = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", filled(step["run"], context)],
            cwd=place / "work" / filled(step.get("working-directory", "."), context),
            env=self.env | env | files,
            capture_output=True,
            text=True,
        )
        self.log += ended.stdout + ended.stderr
        self.summary += summary.read_text()
        for key, _, value in (line.partition("=") for line in output.read_text().splitlines()):
            context[f"steps.{step['id']}.outputs.{key}"] = value
        return ended.returncode == 0

    def _uses(self, step, place, context, env):
        action = step["uses"].partition("@")[0]
        given = {key: filled(value, context) for key, value in step.get("with", {}).items()}
        if action == "actions/checkout":
            default = context.get("github.event.pull_request.head.sha", "main")
            depth = f"--depth={given.get('fetch-depth', 1)}"
            git(place, "init", "work")
            git(place / "work", "remote", "add", "origin", self.remote.as_uri())
            git(place / "work", "fetch", depth, "origin", given.get("ref", default))
            git(place / "work", "checkout", "FETCH_HEAD")
        elif action == "actions/setup-python":
            context["steps.python.outputs.python-path"] = "python-for-action"
        elif action.endswith("load-artifact"):
            stored, local = (
                place.parent / "artifacts" / given["name"],
                place / "work" / given["path"],
            )
            if "download" in action:
                shutil.copytree(stored, local, dirs_exist_ok=True)
            elif local.exists():  # An artifact keeps no file's mode.
                hidden = None if "include-hidden-files" in given else shutil.ignore_patterns(".*")
                shutil.copytree(local, stored, ignore=hidden, copy_function=shutil.copyfile)
        elif not action.startswith("actions/"):
            own = yaml.safe_load((ROOT / "action.yml").read_text())
            for name, rule in own["inputs"].items():
                context[f"inputs.{name}"] = given.get(
                    name, filled(rule.get("default", ""), context)
                )
            return self._steps(own["runs"]["steps"], place, context, env) == "success"
        return True
