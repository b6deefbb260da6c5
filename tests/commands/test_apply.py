"""`--apply`, through real uv. tests/real/test_apply_tools.py has Poetry and pip-tools."""

import pytest

from support.projects import commit, git, make_project
from support.updates import HUNT, locked, publish, pyproject, update, uv


@pytest.mark.parametrize(
    ("declared", "after"), [("", ""), ('"lib[fast] >=3.0",', '"lib[fast] <=2.0",')]
)
def test_a_uv_lock_keeps_its_harmless_upgrade(kg, index, declared, after):
    publish(index)
    kg.write(".github/dependabot.yml", "")
    update(kg, "uv.lock", pyproject(), pyproject(declared), lambda *flags: uv(kg, "lock", *flags))
    ran = kg("bisect", "--good", "good/uv.lock", "--bad", "uv.lock", "--apply", *HUNT)
    assert ran.status == 0, ran
    assert ran.result["changes"] == [{"name": "lib", "from": "3.0", "to": "2.0"}]
    assert "uv lock --upgrade-package 'lib<=2.0'" in ran.out
    assert 'dependency-name: "lib"\n      versions: [">=3.0"]' in ran.out
    assert '"allowedVersions": "<3.0"' in ran.read("fix.md")
    assert locked(kg, "uv.lock").items() >= {"lib": "2.0", "other": "2.0"}.items()
    assert (kg.folder / "pyproject.toml").read_text() == pyproject(after)["pyproject.toml"]
    uv(kg, "lock", "--check")


def test_a_compiled_file_is_written_by_the_command_in_its_header(kg, index):
    def compile_(*flags):
        uv(kg, "pip", "compile", "req/in.in", "--generate-hashes", "-o", "req/out.txt", *flags)

    publish(index)
    update(kg, "req/out.txt", {"req/in.in": "app\n"}, {"req/in.in": "app\nlib==3.0\n"}, compile_)
    ran = kg("bisect", "--good", "good/req/out.txt", "--bad", "req/out.txt", "--apply", *HUNT)
    assert ran.status == 0, ran
    assert locked(kg, "req/out.txt") == {"app": "1.0", "lib": "2.0", "other": "2.0"}
    assert (kg.folder / "req/in.in").read_text() == "app\nlib==2.0\n"
    assert (kg.folder / "req/out.txt").read_text().count("--hash") == 3


def test_a_file_kept_by_hand_is_only_changed_with_the_flag_and_keeps_its_encoding(kg, index):
    publish(index)
    kg.write("good.txt", "app==1.0\nlib==1.0\nother==1.0\n")
    text = "app==1.0\r\nlib == 3.0  # lib == 3.0 is new\r\nother==2.0\r\n"
    (path := kg.folder / "bad.txt").write_bytes(text.encode("utf-16"))
    ran = kg("bisect", "--good", "good.txt", "--bad", "bad.txt", *HUNT)
    assert "In bad.txt, change lib == 3.0 to lib ==2.0" in ran.out
    assert path.read_bytes() == text.encode("utf-16")
    assert kg("bisect", "--good", "good.txt", "--bad", "bad.txt", "--apply", *HUNT).status == 0
    assert path.read_bytes() == text.replace("== 3.0", "==2.0", 1).encode("utf-16")


def test_nothing_changes_if_the_tool_fails(kg, index):
    publish(index)
    raised = pyproject('"lib>=3.0",')
    update(kg, "uv.lock", pyproject(), raised, lambda *flags: uv(kg, "lock", *flags))
    (kg.folder / kg.write("bin/uv", "#!/bin/sh\necho half > uv.lock; echo no room; exit 2")).chmod(
        0o755
    )
    before = [(kg.folder / name).read_bytes() for name in ("uv.lock", "pyproject.toml")]
    path = f"{kg.folder / 'bin'}:{kg.env['PATH']}"
    ran = kg("bisect", "--good", "good/uv.lock", "--bad", "uv.lock", "--apply", *HUNT, PATH=path)
    assert (ran.status, ran.result["culprits"][0]["name"]) == (1, "lib"), ran
    assert "failed: no room" in ran.out
    assert [(kg.folder / name).read_bytes() for name in ("uv.lock", "pyproject.toml")] == before


def test_a_bad_end_without_a_lock_is_refused_before_the_hunt(kg):
    kg.write("in.txt", "app")
    ran = kg("bisect", "--bad", "2024-01-01", "-r", "in.txt", "--apply", *HUNT)
    assert (ran.status, "--apply needs a bad end" in ran.err) == (2, True)


def test_a_revisions_pins_change_in_the_file_that_has_them(kg, index):
    publish(index)
    index.add("deep", "1.0", {"deep.py": ""}, uploaded="2020-01-01")
    index.add("deep", "2.0", {"deep.py": "raise ImportError"}, uploaded="2020-06-01")
    index.add("top", "1.0", {"top.py": "import deep"}, ["deep"], uploaded="2020-01-02")
    kg.write("requirements.txt", "app==1.0\ntop==1.0\n")
    kg.write("requirements-dev.txt", "-r requirements.txt\n-r pins/lib.txt\n")
    for pins in "lib==1.0\ndeep==1.0\n", "lib==3.0\n":
        kg.write("pins/lib.txt", pins)
        commit(kg.folder)
    ran = kg(
        "bisect", "--good", "HEAD~1", "--bad", "HEAD", "--apply", *HUNT[:-1], "import app, top"
    )
    assert ran.status == 0, ran
    assert (kg.folder / "pins/lib.txt").read_text() == "lib==2.0\n"
    assert (kg.folder / "requirements.txt").read_text() == "app==1.0\ntop==1.0\ndeep==1.0\n"


def test_a_commit_is_held_back_in_the_member_that_asks_for_it(kg, index, tmp_path):
    publish(index)
    kg.write(".github/dependabot.yml", "")
    acme, commits = tmp_path / "acme", []
    workspace = '[tool.uv.workspace]\nmembers = ["part"]\n'
    kg.write("pyproject.toml", pyproject()["pyproject.toml"].replace("app", "other") + workspace)
    member = (
        '[project]\nname = "part"\nversion = "1"\n[dependency-groups]\ndev = ["acme"]\n'
        f'[tool.uv.sources]\nacme = {{ git = "{acme.as_uri()}", branch = "main" }}\n'
    )
    kg.write("part/pyproject.toml", member)
    for works in True, False:
        commits += [commit(make_project(acme, "acme", {"src/acme.py": f"assert {works}"}))]
        uv(kg, "lock", "-U")
        commit(kg.folder)
    ran = kg("bisect", "--good", "HEAD~1", "--bad", "HEAD", "--apply", *HUNT[:-1], "import acme")
    assert ran.status == 0, ran
    assert git(kg.folder, "diff", "--name-only").split() == ["part/pyproject.toml", "uv.lock"]
    assert commits[0] in (kg.folder / "uv.lock").read_text()
    assert 'dependency-name: "acme"' in ran.out
    uv(kg, "lock", "--check")


def test_with_a_metric_the_tools_own_choice_must_be_as_fast(kg, index):
    for version, cost in ("1.0", 1), ("2.0", 5), ("3.0", 5):
        index.add("lib", version, {"lib.py": f"print('cost', {cost})"})
    kg.write("in.in", "lib")
    kg.write("out.txt", text := "#    pip-compile in.in -o out.txt\nlib==3.0\n")
    (kg.folder / kg.write("bin/pip-compile", "#!/bin/sh\necho lib==2.0 > out.txt")).chmod(0o755)
    ends = "--good", kg.write("good.txt", "lib==1.0"), "--bad", "out.txt"
    command = "sh", "-c", "cat $VIRTUAL_ENV/lib/*/site-packages/lib.py"
    path = f"{kg.folder / 'bin'}:{kg.env['PATH']}"
    ran = kg("bisect", *ends, "--metric", r"cost', (\d)", "--apply", "--", *command, PATH=path)
    assert (ran.status, "differs from the hunt's in lib" in ran.out) == (1, True), ran
    assert (kg.folder / "out.txt").read_text() == text
