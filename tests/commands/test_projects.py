"""The user's own project, and dependencies from git and folders, from end to end."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from support.projects import commit, git, make_project

CHECK = "--", "python", "check.py"
APP = """\
import importlib.metadata, lib
from app._made import BY
def main():
    assert importlib.metadata.version("app") == "0.3.0" and lib.WORKS
"""
SCRIPTS = '[project.scripts]\napp-cli = "app:main"\n'


@pytest.fixture
def lib(index):
    for version, day in ("1.0", "2024-01-01"), ("2.0", "2024-06-01"):
        index.add("lib", version, {"lib.py": f"WORKS = {version < '2'}"}, uploaded=day)
        index.add("other", version, {"other.py": ""}, uploaded=day)


def lock(kg, *flags):
    command = [find_uv_bin(), "lock", "-q", "--python", sys.executable, *flags]
    env = kg.env | {"UV_CACHE_DIR": str(kg.cache / "users-uv")}
    subprocess.run(command, cwd=kg.folder, env=env, check=True)
    return commit(kg.folder)


def blamed(ran):
    assert ran.status == 0, ran
    return {culprit["name"]: culprit["first_bad"] for culprit in ran.result["culprits"]}


def test_two_revisions_of_a_workspace_whose_script_is_started_by_uv_run(kg, lib):
    tables = '[tool.uv.workspace]\nmembers = ["parts/*"]\n[tool.uv.sources]\npart.workspace = true'
    files = {"src/app/__init__.py": f"import part\n{APP}", "test.sh": "uv sync && uv run app-cli"}
    make_project(kg.folder, "app", files, ["part", "other"], SCRIPTS + tables)
    make_project(kg.folder / "parts/part", "part", {"src/part.py": ""}, ["lib"])
    lock(kg, "--exclude-newer", "2024-02-01")
    lock(kg, "--upgrade")

    ran = kg("bisect", "--good", "HEAD~1", "--bad", "main", "--", "sh", "test.sh")

    assert blamed(ran) == {"lib": "2.0"}
    assert ran.result["pins"] == {"lib": "1.0", "other": "2.0"}
    assert git(kg.folder, "status", "--short") == ""
    assert "PYTHONPATH" not in ran.out + ran.read("constraints.txt")
    assert "pip install --no-deps -e ." in ran.read("reports/lib/report.md")
    failed = kg("check", "--constraints", "uv.lock", "--", "poetry", "run", "app-cli")
    assert (failed.status, "AssertionError" in failed.out) == (1, True), failed
    held = ran.folder / "constraints.txt"
    assert kg("check", "--constraints", held, "--", "app-cli").status == 0


@pytest.mark.parametrize("asked", ["pyproject.toml", "dev.txt"])
def test_requirements_come_from_the_backend(kg, lib, index, asked):
    index.add("app", "9.0", uploaded="2024-01-01")  # a stranger's, which `plugin` must not bring
    index.add("plugin", "1.0", {"plugin.py": ""}, ["app"], uploaded="2024-01-01")
    tables = '[project.optional-dependencies]\ntest = ["plugin"]\ndocs = ["unknown"]\n'
    files = {"src/app/__init__.py": f"import plugin\n{APP}", "dev.txt": "-e .[test]\n"}
    make_project(kg.folder, "app", files, ["lib"], SCRIPTS + tables, dynamic=True)
    days = "--good", "2024-02-01", "--bad", "2024-07-01"
    ran = kg("bisect", *days, "-r", asked, "--", "uv", "run", "--frozen", "app-cli")
    assert blamed(ran) == {"lib": "2.0"}
    assert ran.result["pins"] == {"lib": "1.0", "plugin": "1.0"}


def test_a_commit_is_the_culprit_although_its_version_is_the_same(kg, lib, index, tmp_path):
    index.add("acme", "0.3.0", {"acme.py": "raise SystemExit('a stranger')"})
    index.add("user", "1.0", requires=["acme>=0.3"])
    acme, commits = tmp_path / "acme", []
    for works, other in (True, "1.0"), (False, "2.0"):
        commits += [commit(make_project(acme, "acme", {"src/acme.py": f"assert {works}"}))]
        pins = f"acme @ git+{acme.as_uri()}@{commits[-1]}\nother=={other}\n"
        kg.write("requirements.txt", "-r pins/base.txt\nuser\n")
        kg.write("pins/base.txt", pins)
        kg.write("check.py", "import acme")
        commit(kg.folder)

    ran = kg("bisect", "--good", "HEAD~1", "--bad", ".", *CHECK)

    assert blamed(ran) == {"acme": f"0.3.0+git.2.g{commits[1][:8]}"}
    written = ran.read("constraints.txt")
    assert f"acme @ git+{acme.as_uri()}@{commits[0]}" in written
    assert "other==2.0" in written
    assert f"acme @ git+{acme.as_uri()}@{commits[0]}" in ran.read("reports/acme/report.md")
    assert str(kg.cache) not in written + ran.read("pylock.toml")
    assert commits[1] in ran.read(ran.result["culprits"][0]["repro"])


def test_a_branch_is_where_it_was_on_each_date(kg, tmp_path, monkeypatch):
    acme = tmp_path / "acme"
    for day, works in ("2024-01-01", True), ("2024-03-01", False), ("2024-09-01", 1):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{day}T12:00:00Z")
        commit(make_project(acme, "acme", {"src/acme.py": f"assert {works}"}))
    asked = kg.write("in.txt", f"git+{acme.as_uri()}@main#egg=acme\n")
    days = "--good", "2024-02-01", "--bad", "2024-07-01"
    ran = kg("bisect", *days, "-r", asked, "--", "python", "-c", "import acme")
    assert blamed(ran)["acme"].startswith("0.3.0+git.2.")


def test_a_commit_that_cannot_be_had_is_not_swapped_for_a_release(kg, lib, index, tmp_path):
    index.add("acme", "0.3.0", {"acme.py": ""})
    kg.write("check.py", "import other")
    for end, letter in ("good", "a"), ("bad", "b"):
        source = f'{{ git = "{(tmp_path / "gone").as_uri()}#{letter * 40}" }}'
        kg.write(
            f"{end}.lock",
            f'[[package]]\nname = "acme"\nversion = "0.3.0"\nsource = {source}\n'
            '[[package]]\nname = "other"\nversion = "1.0"\n',
        )
    ran = kg("bisect", "--good", "good.lock", "--bad", "bad.lock", *CHECK)
    assert ran.result["status"] == "inconclusive", ran
    assert "acme was left out, since it can't be built: git can't fetch" in ran.out


def test_a_path_dependency_is_as_each_revision_has_it(kg, lib):
    tables = '[tool.uv.sources]\nacme = { path = "vendor/acme" }'
    make_project(kg.folder, "app", {"check.py": "import acme"}, ["acme", "other"], tables)
    for works in True, False:
        make_project(kg.folder / "vendor/acme", "acme", {"src/acme.py": f"assert {works}"})
        lock(kg)
    ran = kg("bisect", "--good", "HEAD~1", "--bad", "HEAD", *CHECK)
    assert list(blamed(ran)) == ["acme"]


def test_a_stack_builds_its_git_pins_against_its_own_packages(kg, index, tmp_path):
    for version in "1.0", "2.0":
        code = {"torch.py": f"VERSION = {version!r}"}
        index.add("torch", version, code, tag="py3-none-manylinux_2_17_x86_64")
    engine = make_project(tmp_path / "engine", "engine", {"src/engine.py": ""}, ["torch<2"])
    files = {"src/cache.py": "", "tag": "py3-none-linux_x86_64"}
    cache = make_project(tmp_path / "cache-src", "cache", files, ["torch"], tools=["torch"])
    with (cache / "tools/backend.py").open("a") as backend:
        backend.write("import torch\nopen('src/cache.py', 'w').write(f'FOR = {torch.VERSION!r}')")
    pins = {"engine": engine, "cache": cache}
    addresses = {name: f"git+{f.as_uri()}@{commit(f)}" for name, f in pins.items()}
    packages = "".join(f'{name} = "{address}"\n' for name, address in addresses.items())
    kg.write("check.py", "import engine, cache, torch\nassert cache.FOR == torch.VERSION")
    probe = '[[probes]]\nname = "fits"\ncommand = ["python", "check.py"]\n'
    ran = kg("bisect", kg.write("stack.toml", f"[packages]\n{packages}{probe}"))

    assert ran.status == 0, ran
    assert ran.result["pins"] == {"cache": "0.3.0", "engine": "0.3.0", "torch": "1.0"}
    written = ran.read("constraints.txt")
    assert f"engine @ {addresses['engine']}" in written
    assert "# built: cache against torch 1.0" in written
    assert f"--force-reinstall 'cache @ {addresses['cache']}'" in written
    checked = kg("check", "stack.toml", "--constraints", ran.folder / "constraints.txt")
    assert checked.status == 0, checked


def test_a_repro_carries_the_script_that_a_test_starts(kg, lib):
    test = "import subprocess\nsubprocess.run(['app-cli'], check=True)\n"
    files = {"src/app/__init__.py": "import lib\ndef main(): assert lib.WORKS", "check.py": test}
    make_project(kg.folder, "app", files, ["lib"], SCRIPTS)
    ends = "--good", kg.write("good.txt", "lib==1.0"), "--bad", kg.write("bad.txt", "lib==2.0")
    report = kg("bisect", *ends, *CHECK).read("reports/lib/report.md")
    assert "project-scripts/app-cli" in report and "It was run on both sides" in report, report
