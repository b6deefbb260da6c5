"""`knowngood check --previous`, with an upgrade probe of the user's own."""

import subprocess

import pytest

STACK = """
[packages]
app = "*"

[env]
FORMAT = "stack"
ONLY_IN_STACK = "1"

[[probes]]
name = "smoke"
command = ["python", "-c", "import app"]

[[probes]]
name = "rollout"
command = ["python", "rollout.py"]
upgrade = true
"""
ROLLOUT = """
import json, os, subprocess, sys

ASK = '''
import app, json, os
env = [os.environ.get(name) for name in ("FORMAT", "ONLY_IN_STACK", "FLAG")]
print(json.dumps({**app.FACTS, "env": env, "file": app.__file__}))
'''
previous = json.load(open(os.environ["KNOWNGOOD_PREVIOUS"]))
old = json.loads(subprocess.check_output([previous["python"], "-c", ASK], env=previous["env"]))
new = json.loads(subprocess.check_output([sys.executable, "-c", ASK]))
if os.environ.get("EDIT"):
    os.remove(old["file"])
verdicts = {
    "new_on_old_server": "shares" if new["speaks"] in old["serves"] else "crashes",
    "old_on_new_server": "shares" if old["speaks"] in new["serves"] else "crashes",
    "old_to_new": "shares",
    "new_to_old": "shares",
    "disk": os.environ.get("DISK") or ("shares" if old["disk"] == new["disk"] else "wrong"),
}
mixes = [{"name": name, "verdict": v} for name, v in verdicts.items() if v != "left out"]
report = {"mixes": mixes, "notes": [f"old {old['env']}", f"new {new['env']}", old["file"]]}
json.dump(report, open(os.environ["KNOWNGOOD_REPORT"], "w"))
sys.exit(int(os.environ.get("EXIT", 0)))
"""
CHECK = "check", "stack.toml", "--constraints"


@pytest.fixture(autouse=True)
def releases(kg, index):
    kg.write("stack.toml", STACK)
    kg.write("rollout.py", ROLLOUT)
    for number, serves, disk in (1, [1], "a"), (2, [1, 2], "a"), (3, [3], "b"):
        facts = {"speaks": number, "serves": serves, "disk": disk}
        index.add("app", f"{number}.0", {"app.py": f"FACTS = {facts}"})
        kg.write(f"{number}.txt", f"# variables: FORMAT=v{number} FLAG=lock\napp=={number}.0\n")


def test_the_order_and_each_sides_own_variables_with_a_lock_from_git(kg):
    git = "git", "-c", "user.name=a", "-c", "user.email=a@example.invalid"
    for words in ("init",), ("add", "1.txt"), ("commit", "-m", "Lock"):
        subprocess.run([*git, *words], cwd=kg.folder, check=True, capture_output=True)
    (kg.folder / "1.txt").unlink()

    ran = kg(*CHECK, "2.txt", "--previous", "HEAD:1.txt", "--env", "FLAG=flag")

    upgrade = ran.result["upgrade"]
    assert (ran.status, upgrade["order"], upgrade["flush"]) == (0, "server_first", False), ran
    assert "Upgrade the cache server first, then the engines." in ran.out
    assert [probe["notes"] for probe in ran.result["probes"]][1][:2] == [
        "old ['v1', None, 'flag']",
        "new ['v2', None, 'flag']",
    ]
    assert "<old env>/lib/" in ran.out
    assert "new engines on the old server: crashes" in ran.read("junit.xml")


def test_a_deployments_variables_outrank_both_locks(kg):
    kg.write("model/config.json", '{"model_type": "llama"}')
    words = "--probe", "rollout", "--deployment", "FORMAT=deployed vllm serve model"
    ran = kg(*CHECK, "2.txt", "--previous", "1.txt", *words)
    assert ran.result["probes"][0]["notes"][:2] == [
        "old ['deployed', None, 'lock']",
        "new ['deployed', None, 'lock']",
    ]


def test_an_images_lock_has_its_settings_files_beside_it(kg):
    kg.write(
        "image/lock.txt", "# variables: FORMAT=/opt/knowngood/settings/FORMAT/a.yaml\napp==1.0"
    )
    words = *CHECK, "2.txt", "--previous", "image/lock.txt", "--probe", "rollout"
    ran = kg(*words)
    assert (ran.status, "no copy of that file" in ran.err) == (2, True), ran
    kg.write("image/settings/FORMAT/a.yaml", "")
    ran = kg(*words)
    assert "/image/settings/FORMAT/a.yaml" in ran.result["probes"][0]["notes"][0], ran


def test_a_harmful_upgrade_fails_and_drafts_no_report(kg):
    ran = kg(*CHECK, "3.txt", "--previous", "1.txt", "--probe", "rollout")
    upgrade = ran.result["upgrade"]
    assert (ran.status, upgrade["order"], upgrade["flush"]) == (1, "together", True), ran
    assert "Flush the cache first. No rolling order is safe" in ran.out
    assert "wrong KV" in ran.out
    assert [probe["name"] for probe in ran.result["probes"]] == ["rollout"]
    assert not (ran.folder / "reports").exists()


@pytest.mark.parametrize("variable", ["DISK=left out", "DISK=Wrong", "EXIT=1", "EDIT=1"])
def test_what_the_probe_does_not_show_is_not_judged(kg, variable):
    ran = kg(*CHECK, "1.txt", "--previous", "1.txt", "--probe", "rollout", "--env", variable)
    assert (ran.status, ran.result["upgrade"]["flush"]) == (4, None), ran


def test_nothing_else_runs_an_upgrade_probe(kg):
    ran = kg(*CHECK, "2.txt")
    assert (ran.status, ran.result["upgrade"], len(ran.result["probes"])) == (0, None, 1), ran


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["--probe", "rollout"], "needs two locks"),
        (["--previous", "absent.txt"], "absent.txt"),
        (["--previous", "9.txt"], "--previous 9.txt can't be installed"),
        (["--previous", "1.txt", "--record"], "can't be used with --record"),
    ],
)
def test_bad_input(kg, words, error):
    kg.write("9.txt", "app==9.0\n")
    ran = kg(*CHECK, "2.txt", *words)
    assert ran.status == 2, ran
    assert error in ran.err
