"""The nightly workflow's own steps, night after night. NVML's stand-in makes the GPU."""

from support import nvml
from support.github import ROOT, GitHub, git
from support.images import write_stack
from support.wheels import build_wheel

WORKFLOW = ROOT / "docs/examples/refresh-lock.yml"
PROBE = f"""import app, helper, os
if os.environ.get("CUDA_VISIBLE_DEVICES"):
    assert not hasattr(app, "NOT_ON_GPU")
    exec({nvml.CLAIM!r})
"""
UPGRADE = """import json, os
mixes = [{"name": "disk", "verdict": "wrong", "detail": "@someone"}]
json.dump({"mixes": mixes}, open(os.environ["KNOWNGOOD_REPORT"], "w"))
"""
REST_OF_STACK = """
[[probes]]
name = "upgrade"
command = ["python", "upgrade.py"]
upgrade = true

[env]
MODE = "fast"
"""


def test_only_a_changed_pin_that_passed_on_the_gpu_reaches_the_image(kg, index, tmp_path):
    def night(runner="gpu"):
        context = {"vars.KNOWNGOOD": "knowngood", "vars.GPU_RUNNER": runner}
        target = "--gpu 9.0 --find-links vendor --deployment serve.sh"
        env = {"STACK": "stack.toml", "TARGET": target}
        results = github.run(WORKFLOW, context, env, {"gpu": gpu})
        return [*results.values()], [pull for pull in github.pulls if pull["open"]]

    def release(version, code=""):
        index.add("app", version, {"app.py": code}, ["helper"], uploaded=f"202{version[0]}-01-01")

    def merged():
        github.merge("refresh-lock")
        assert "# evidence: gpu (on Test GPU)" in (kg.folder / "image/constraints.txt").read_text()
        return (kg.folder / "image/requirements.txt").read_text()

    gpu = nvml.installed(tmp_path / "nvml") | {"CUDA_VISIBLE_DEVICES": "0"}
    write_stack(kg, {"app": "*"}, PROBE, REST_OF_STACK)
    kg.write("upgrade.py", UPGRADE)
    kg.write("serve.sh", "vllm serve ./model")
    kg.write("model/config.json", "{}")
    kg.write(".gitignore", "*.whl\nbin/\n")
    (kg.folder / "vendor").mkdir()
    (kg.folder / "vendor/.gitignore").write_text("!*.whl")
    build_wheel(kg.folder / "vendor", "helper", "1.0", {"helper.py": ""})
    github = GitHub(kg)
    quiet = ["success", "skipped", "success"], []

    release("1.0")
    results, (pull,) = night()
    assert (results, pull["title"]) == (["success"] * 3, "Lock: Add the first lock"), github.log
    assert "app===1.0" in merged()

    assert night() == quiet, github.log
    assert github.summary.startswith("## Unchanged")

    release("2.0")
    assert night(runner="") == (["success", "skipped", "failure"], []), github.log
    assert "The current lock passed on a GPU" in github.log
    _, (pull,) = night()
    assert pull["title"] == "Lock: Upgraded app to 2.0"
    assert "| app | 1.0 | 2.0 |" in pull["body"]
    assert "Evidence: gpu (on Test GPU)" in pull["body"]
    assert "### Rolling upgrade\n\nFlush the cache first." in pull["body"], github.log
    assert "app===2.0" in merged()

    release("3.0", "raise RuntimeError('broken')")
    assert night() == quiet, github.log
    assert github.summary.startswith("## A new release was rejected (app 3.0)")

    release("4.0", "NOT_ON_GPU = True")
    assert night() == (["success", "failure", "skipped"], []), github.log
    assert git(github.remote, "branch", "--format=%(refname:short)") == "main"
