import subprocess

from knowngood.inputs.previous import read_previous
from support.images import write_stack

BROKEN = {"app/__init__.py": "raise RuntimeError('broken')"}


def test_a_refresh_moves_only_what_it_must_and_says_what_happened(kg, index):
    def refresh():
        ran = kg("bisect", stack, "--previous", "lock.txt", "--lock", "lock.txt")
        assert ran.status == 0, ran
        return ran, ran.read("summary.md").partition("\n")[0]

    stack = write_stack(kg, {"app": "*"}, "import app, lib")
    index.add("app", "1.0", requires=["lib", "other"], uploaded="2024-02-01")
    index.add("other", "1.0")
    index.add("lib", "1.0")
    index.add("lib", "2.0", {"lib.py": "raise ValueError('drift')"}, uploaded="2024-03-01")
    first = kg("bisect", stack, "--lock", "lock.txt")
    cap = "lib<=1.0  # 2.0 fails smoke: ValueError: drift"
    short = first.read("constraints-short.txt").partition("\n\n")
    assert short[2].splitlines() == ["app==1.0  # the newest release in range", cap]
    assert "# scope: short" in short[0]
    before = (kg.folder / "lock.txt").read_text()

    index.add("other", "2.0", uploaded="2024-04-01")
    ran, title = refresh()
    assert (title, ran.result["changes"]) == ("## Unchanged", [])
    assert (kg.folder / "lock.txt").read_text() == before
    assert cap in ran.read("constraints-short.txt")

    for words in ["init"], ["add", "lock.txt"]:
        subprocess.run(["git", *words], cwd=kg.folder, check=True, capture_output=True)
    assert cap in kg("bisect", stack, "--previous", ":lock.txt").read("constraints-short.txt")

    index.add("app", "2.0", BROKEN, ["lib", "other"], uploaded="2024-05-01")
    ran, title = refresh()
    assert (title, ran.result["changes"]) == ("## A new release was rejected (app 2.0)", [])
    held = ran.read("summary.md").partition("### Held back")[2]
    assert "| app | 2.0 | `smoke fails: RuntimeError: broken" in held
    assert "| lib | 2.0 | `fails smoke: ValueError: drift" in held

    index.add("app", "3.0", requires=["lib", "other"], uploaded="2024-06-01")
    ran, title = refresh()
    assert title == "## Upgraded app to 3.0"
    assert ran.result["changes"] == [{"name": "app", "from": "1.0", "to": "3.0"}]


def test_only_a_comment_that_names_a_version_is_a_cap(tmp_path):
    lines = ["a==1.0  # 2.x fails on start", "b @ file:///b-1.0-py3-none-any.whl  # 2.0 fails x: y"]
    (tmp_path / "lock.txt").write_text("\n".join(lines))
    previous = read_previous(str(tmp_path / "lock.txt"))
    assert previous.caps(previous.pins) == {"b": ("b<=1.0", "2.0 fails x: y")}


def test_a_cap_for_a_case_stays_until_a_release_needs_it_lifted(kg, index):
    def night(version, month, requires, code=""):
        index.add("app", version, {"app.py": code}, requires, uploaded=f"2024-{month}-01")
        ran = kg("bisect", stack, "--previous", "lock.txt", "--lock", "lock.txt")
        assert (ran.status, ran.result["pins"]["app"]) == (0, version), ran
        return ran

    probe = """import app, json, lib, os
cases = {"png": None, "avif": lib.ERROR}
json.dump({"cases": cases}, open(os.environ["KNOWNGOOD_REPORT"], "w"))
"""
    stack = write_stack(kg, {"app": "*"}, probe)
    index.add("app", "1.0", requires=["lib", "other"], uploaded="2024-02-01")
    index.add("other", "1.0")
    index.add("lib", "1.0", {"lib.py": "ERROR = None"})
    index.add("lib", "2.0", {"lib.py": "ERROR = 'no decoder'"}, uploaded="2024-03-01")
    assert kg("bisect", stack, "--lock", "lock.txt").result["pins"]["lib"] == "1.0"

    index.add("other", "2.0", {"other.py": "NEW = 1"}, uploaded="2024-04-01")
    ran = night("2.0", "05", ["lib", "other"], "from other import NEW")
    assert "lib==1.0  # 2.0 fails smoke" in ran.read("constraints.txt")
    assert "no longer pass" not in ran.read("summary.md")

    ran = night("3.0", "06", ["lib>=2", "other"])
    assert "### Cases that no longer pass\n\n- **smoke**: `avif`\n" in ran.read("summary.md")
