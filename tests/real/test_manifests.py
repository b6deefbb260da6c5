"""The manifests in the docs, against Kubernetes' own schemas, which kubernetes-validate holds."""

import subprocess
from pathlib import Path

import yaml
from uv import find_uv_bin

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


def validate(folder, *manifests):
    (folder / "all.yaml").write_text(yaml.safe_dump_all(manifests))
    command = [find_uv_bin(), "tool", "run", "kubernetes-validate", "--strict", "all.yaml"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_job_and_the_pods_of_the_ray_cluster_are_valid(tmp_path):
    job = yaml.safe_load((EXAMPLES / "check-job.yaml").read_text())
    cluster = yaml.safe_load((EXAMPLES / "kuberay.yaml").read_text())["spec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}}
    ended = validate(tmp_path, job, *(pod | group["template"] for group in groups))
    assert ended.returncode == 0 and ended.stdout.count("passed") == 3, ended

    job["spec"]["template"]["spec"]["restartPolicies"] = "Never"
    assert "restartPolicies" in validate(tmp_path, job).stdout
