"""`--deployment`, `--feature` and `--require complete`, from end to end, on fake built-in probes.

app 1.0 has the fault `salt`, and app 2.0 has `lora` too. A deployment uses the features that are
words of its command.
"""

import json
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from uv import find_uv_bin

from support import nvml

CATALOGUE = """
[container]
summary = "s"
label = "only a container"
needs = ["app"]

[kernels]
summary = "s"
needs = ["addon"]

[trip]
summary = "s"
deployment = true
needs = ["app", "addon"]

[features]
summary = "s"
deployment = true
needs = ["app", "addon"]
features = ["lora", "salt", "disk"]
"""
GIVEN = """
import json, os, sys, app
path = os.environ.get("KNOWNGOOD_DEPLOYMENT")
given = json.load(open(path)) if path else {"command": [], "files": {}}
words = given["command"]
def end(status, **report):
    json.dump(report, open(os.environ.get("KNOWNGOOD_REPORT", os.devnull), "w"))
    sys.exit(report.get("error") if status else 0)
"""
TRIP = """
from given import *
if os.environ.get("VLLM_SAFE") != "1":
    end(1, error="it is not safe")
if "broken" in given["files"].get(os.environ.get("VLLM_FILE"), ""):
    end(1, error="the settings are broken")
if "--alone" in words:
    end(0, idle="nothing is shared")
own = {"title": "OwnCache", "unused": ["addon"]} if "--own" in words else {}
if not own:
    import addon.cache
end(0, untested=["remote: another machine"] * ("--remote" in words), **own)
"""
FEATURES = """
from given import *
names = ["lora", "salt", "disk"]
required = [n for n in names if f"--{n}" in words or n in os.environ.get("KNOWNGOOD_FEATURES", "")]
survey = "KNOWNGOOD_SURVEY" in os.environ
tried = [n for n in names if n not in os.environ["KNOWNGOOD_SURVEY_SKIP"]] if survey else required
rows = [{"name": n, "verdict": "pass", "required": n in required} for n in tried]
for row in (row for row in rows if row["name"] in app.FAULTS):
    row.update(verdict="fail", error="mixed up", way_out="OwnCache is safe" if survey else None)
failed = [name for name in required if name in app.FAULTS]
end(len(failed), features=rows, error=f"RuntimeError: {failed[0]}: mixed up" if failed else None)
"""
STACK = """
title = "AddonCache"
env_prefixes = ["VLLM_"]
probes = [
    { name = "container" },
    { name = "kernels" },
    { name = "trip", imports = ["addon.cache"] },
    { name = "features" },
]

[packages]
app = "*"
addon = "*"

[env]
VLLM_SAFE = "1"
"""
START = """
import pathlib, sys
from knowngood.inputs import shipped
shipped.PROBES = pathlib.Path({!r})
from knowngood.cli.main import main
sys.exit(main())
"""
SERVE = "vllm serve ./model"
SAFE = f"VLLM_SAFE=1 {SERVE}"


@pytest.fixture(autouse=True)
def world(kg, index):
    scripts = {"given": GIVEN, "trip": TRIP, "features": FEATURES}
    for name, text in (scripts | {"container": "", "kernels": "import addon"}).items():
        kg.write(f"probes/{name}.py", text)
    kg.write("probes/probes.toml", CATALOGUE)
    kg.write("model/config.json", "{}")
    kg.write("stack.toml", STACK)
    index.add("app", "1.0", {"app.py": "FAULTS = ['salt']"})
    index.add("app", "2.0", {"app.py": "FAULTS = ['salt', 'lora']"})
    index.add("addon", "1.0", {"addon/__init__.py": "", "addon/cache.py": ""})
    kg.env = {name: value for name, value in kg.env.items() if not name.startswith("VLLM_")}
    plain, start = kg.command, START.format(str(kg.folder / "probes"))

    def command(*arguments):
        words, folder = plain(*arguments)
        return [words[0], "-c", start, *words[3:]], folder

    kg.command = command


def check(kg, *requirements):
    """The arguments that check a new environment."""
    env = kg.env | {"UV_CACHE_DIR": str(kg.cache / "uv")}
    for words in (
        ("venv", "--python", sys.executable, "env"),
        ("pip", "install", "--python", "env", *requirements),
    ):
        subprocess.run([find_uv_bin(), "-q", *words], cwd=kg.folder, env=env, check=True)
    return "check", "stack.toml", "--environment", "env"


def verdicts(ran):
    return {f["name"]: (f["verdict"], f["required"]) for f in ran.result["features"]}


def test_features_that_are_not_required_are_only_reported_and_kept_in_the_ledger(kg):
    ran = kg("bisect", "stack.toml")
    assert (ran.status, ran.result["pins"]["app"]) == (0, "2.0"), ran
    assert verdicts(ran) == {
        "lora": ("fail", False),
        "salt": ("fail", False),
        "disk": ("pass", False),
    }
    assert {feature["evidence"] for feature in ran.result["features"]} == {"cpu"}
    assert "Needs VLLM_SAFE=1" in ran.out
    assert "Don't use    lora   mixed up (OwnCache is safe)" in ran.out
    assert "✓ only a container" in ran.out
    assert "survey" not in ran.err
    assert "# works: disk\n# do not use: lora: mixed up" in ran.read("constraints.txt")
    assert kg("bisect", "stack.toml").result["trials"]["run"] == 0


def test_a_deployments_feature_decides_the_search_and_every_output_carries_it(kg):
    ran = kg("bisect", "stack.toml", "--deployment", f"{SERVE} --lora --api-key hunter22")
    assert (ran.status, ran.result["pins"]["app"]) == (0, "1.0"), ran
    assert verdicts(ran)["lora"] == ("pass", True)
    assert "AddonCache" not in ran.out
    assert f"# deployment: {SERVE} --lora\n" in ran.read("constraints.txt")
    assert "It was run on both sides" in ran.read("reports/app/report.md")
    assert f"{SERVE} --lora" in ran.read("reports/app/report.md")
    texts = [path.read_bytes() for path in ran.folder.rglob("*") if path.is_file()]
    assert not any(b"hunter22" in text for text in texts)

    script = ran.read("image/check.sh")
    stack = script.partition("-m knowngood check ")[2].partition("\\\n")[0]
    words = shlex.split(stack + script.partition("*) set -- ")[2].partition('"$@"')[0])
    arguments = check(kg, "app==2.0", "addon")
    kg.folder = ran.folder / "image"
    in_image = kg("check", *words, "--environment", f"../../{arguments[-1]}")
    assert (in_image.status, verdicts(in_image)["lora"]) == (1, ("fail", True)), in_image
    assert "not safe" not in in_image.out


def test_a_feature_that_no_release_has_is_shown_with_its_way_out(kg):
    ran = kg("bisect", "stack.toml", "--feature", "salt")
    assert (ran.status, verdicts(ran)) == (1, {"salt": ("fail", True)}), ran
    assert "OwnCache is safe" in ran.out
    misspelt = kg("bisect", "stack.toml", "--feature", "slat")
    assert (misspelt.status, "Did you mean salt?" in misspelt.err) == (2, True)


def test_the_ledger_tells_deployments_apart_by_their_files(kg):
    table = f'[[deployments]]\ncommand = "{SERVE}"\nenv = {{ VLLM_FILE = "a.yaml" }}\n'
    kg.write("own/stack.toml", STACK + table)
    kg.write("own/model/config.json", "{}")
    kg.write("own/a.yaml", "fine: 1")
    ran = kg("bisect", "own/stack.toml", "--probe", "trip")
    assert ran.status == 0, ran
    assert "deployments" not in ran.read("image/stack/stack.toml")
    assert json.loads(ran.read("image/deployments/1.json"))["files"]["a.yaml"] == "fine: 1"
    kg.write("own/a.yaml", "broken: 1")
    assert kg("bisect", "own/stack.toml", "--probe", "trip").status == 1


def test_a_deployments_variables_outrank_the_stacks_and_env_outranks_both(kg):
    words = "bisect", "stack.toml", "--probe", "trip", "--deployment", f"VLLM_SAFE=0 {SERVE}"
    assert kg(*words).status == 1
    assert kg(*words, "--env", "VLLM_SAFE=1").status == 0


def test_the_stacks_static_imports_do_not_refute_a_deployment_that_picks_another_cache(kg, index):
    index.add("addon", "2.0", {"addon/__init__.py": ""})
    assert kg("bisect", "stack.toml").result["pins"]["addon"] == "1.0"
    ran = kg("bisect", "stack.toml", "--deployment", f"{SERVE} --own")
    assert ran.result["pins"]["addon"] == "2.0", ran
    assert "Known good for ./model with OwnCache" in ran.out


def test_require_complete_is_inconclusive_where_a_part_was_left_out(kg):
    words = *check(kg, "app==1.0", "addon"), "--deployment", f"{SAFE} --remote"
    ran = kg(*words)
    assert (ran.status, ran.result["not_tried"]) == (0, ["remote: another machine"]), ran
    strict = kg(*words, "--require", "complete")
    assert (strict.status, 'errors="1"' in strict.read("junit.xml")) == (4, True)
    assert kg(*words, "--require", "complete", "--require", "gpu").status == 1
    assert kg(*words[:-1], SAFE, "--require", "complete").status == 0
    search = kg("bisect", "stack.toml", *words[-2:], "--require", "complete")
    assert (search.status, (search.folder / "constraints.txt").exists()) == (4, False)


def test_all_deployments_must_pass_and_check_surveys_only_for_ways_out(kg):
    flags = "--deployment", f"{SAFE} --disk", "--deployment", f"{SAFE} --lora"
    ran = kg(*check(kg, "app==2.0", "addon"), *flags)
    judged = [f for f in ran.result["features"] if f["verdict"] != "untested"]
    assert ran.status == 1
    assert [(f["deployment"], f["name"], f["verdict"], f["way_out"]) for f in judged] == [
        ("./model #1", "disk", "pass", None),
        ("./model #2", "lora", "fail", "OwnCache is safe"),
    ]
    assert ElementTree.fromstring(ran.read("junit.xml"))[0].get("failures") == "2"


def test_a_plain_check_gives_the_whole_table_and_takes_the_callers_variables(kg):
    words = check(kg, "app==1.0", "addon")
    ran = kg(*words)
    assert (ran.status, verdicts(ran)["salt"]) == (0, ("fail", False)), ran
    assert "VLLM_SAFE=1, which only the stack sets" in ran.result["headline"]
    salt = ElementTree.fromstring(ran.read("junit.xml")).find(".//testcase[@name='salt']/skipped")
    assert salt.get("message").startswith("fails, but is not required")

    words += "--probe", "trip"
    pod = kg(*words, VLLM_SAFE="0", VLLM_API_KEY="hunter22")
    assert (pod.status, "from this shell: VLLM_SAFE." in pod.out) == (1, True)
    assert "--pass-env VLLM_API_KEY" in pod.out
    assert kg(*words, "--env", "VLLM_SAFE=1", VLLM_SAFE="0").status == 0
    assert "only the stack" not in kg(*words, VLLM_SAFE="1").result["headline"]


def test_check_judges_a_deployment_as_it_is_and_offers_the_stacks_variables(kg):
    ran = kg(*check(kg, "app==1.0", "addon"), "--deployment", SERVE)
    assert ran.status == 1
    assert "Way out: set VLLM_SAFE=1" in ran.out


def test_a_package_that_the_deployment_never_loads_can_not_fail_its_check(kg):
    words = check(kg, "app==1.0")
    ran = kg(*words, "--deployment", f"{SAFE} --own")
    assert (ran.status, "with OwnCache" in ran.result["headline"]) == (0, True), ran
    assert kg(*words, "--deployment", SAFE).status == 1


def test_a_command_gets_the_deployment_in_a_hunt(kg):
    kg.write("good.txt", "app==1.0\naddon==1.0")
    kg.write("bad.txt", "app==2.0\naddon==1.0")
    ends = "--good", "good.txt", "--bad", "bad.txt", "--deployment", f"{SERVE} --lora"
    ran = kg("bisect", *ends, "--", "python", "probes/features.py")
    assert [culprit["name"] for culprit in ran.result["culprits"]] == ["app"], ran


def test_the_matrix_shows_the_features_of_its_newest_passing_cell(kg):
    ran = kg("matrix", "stack.toml", "--deployment", f"{SERVE} --lora")
    assert [cell["verdict"] for cell in ran.result["cells"]] == ["fail", "pass"], ran
    for page in ran.read("matrix.md"), ran.read("matrix.html"):
        assert "Features of app 1.0" in page
        assert "mixed up (OwnCache is safe)" in page
        assert "--deployment" in page


def test_a_probe_that_had_nothing_to_try_is_not_shown_as_a_pass(kg):
    alone = "--deployment", f"{SAFE} --alone"
    ran = kg("bisect", "stack.toml", *alone)
    assert ran.status == 0, ran
    assert "✓ trip" not in ran.out + ran.err
    assert "✓ features" not in ran.out + ran.err
    assert "trip: nothing is shared" in ran.out
    assert "# passed: container, kernels\n" in ran.read("constraints.txt")
    assert "# not run: features: no feature is required\n" in ran.read("constraints.txt")

    ran = kg(*check(kg, "app", "addon"), *alone, "--probe", "trip")
    assert (ran.status, "no probe had anything to try" in ran.out) == (4, True), ran
    assert (
        ElementTree.fromstring(ran.read("junit.xml")).find(".//*[@name='trip']/skipped") is not None
    )


def test_a_search_whose_probes_had_nothing_to_try_writes_no_lock(kg):
    ran = kg("bisect", "stack.toml", "--probe", "trip", "--deployment", f"{SERVE} --alone")
    assert (ran.status, ran.result["status"]) == (4, "inconclusive"), ran
    assert not (ran.folder / "constraints.txt").exists()


def test_evidence_is_recorded_only_with_the_locks_own_probes_and_features(kg, tmp_path):
    def record(*flags):
        return kg("check", "stack.toml", "--constraints", "lock.txt", "--record", *flags, **gpu)

    gpu = nvml.installed(tmp_path / "nvml") | {"CUDA_VISIBLE_DEVICES": "0"}
    catalogue = CATALOGUE.replace("[kernels]", '[kernels]\ngpu = "needs"')
    kg.write("probes/probes.toml", catalogue.replace("[features]", '[features]\ngpu = "uses"'))
    kg.write("probes/kernels.py", nvml.CLAIM)
    on_gpu = "if os.environ.get('CUDA_VISIBLE_DEVICES'):\n    app.FAULTS.append('disk')\n"
    kg.write("probes/given.py", GIVEN + on_gpu)
    ran = kg("bisect", "stack.toml", "--feature", "disk", "--lock", "lock.txt")
    before = (kg.folder / "lock.txt").read_text()
    assert "# not run: kernels: it needs a GPU" in before, ran

    ran = record("--probe", "container", "--probe", "trip", "--probe", "features")
    assert (ran.status, "leaves out kernels" in ran.err) == (2, True), ran
    ran = record()
    assert (ran.status, "requires disk" in ran.out) == (1, True), ran
    assert (kg.folder / "lock.txt").read_text() == before
