"""The fragment, built by buildah on a base made from Debian's packages. It takes root."""

import os
import shutil
import subprocess
import uuid

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from knowngood.inputs import shipped
from support import buildah
from support.images import checkout, compiled_pair, write_stack
from support.wheels import build_wheel

pytestmark = pytest.mark.skipif(
    os.geteuid() or not (shutil.which("buildah") and shutil.which("mmdebstrap")),
    reason="it needs root, buildah and mmdebstrap",
)

# knowngood's own dependencies come from the public index, and the stack from the test's.
START = f"""FROM {buildah.BASE}
ENV PIP_EXTRA_INDEX_URL={PYPI_SIMPLE_ENDPOINT} UV_EXTRA_INDEX_URL={PYPI_SIMPLE_ENDPOINT}
"""
UV = "--build-arg", "PIP=uv pip"


class Project:
    """A user's repository: a Dockerfile that is written once, and the `image` folder."""

    def __init__(self, folder):
        self.folder, self.image, self.tags = folder, folder / "image", []
        folder.mkdir()

    def adopt(self, ran, start=START):
        assert ran.status == 0, ran
        (self.folder / "Dockerfile").write_text(start + ran.read("Dockerfile.fragment"))
        self.merge(ran)

    def merge(self, ran):
        assert ran.status == 0, ran
        shutil.rmtree(self.image, ignore_errors=True)
        shutil.copytree(ran.folder / "image", self.image, copy_function=shutil.copyfile)

    def build(self, *flags, context=None, check=True):
        self.tag = f"localhost/knowngood-test-{uuid.uuid4().hex}"
        self.tags.append(self.tag)
        ended = buildah.build(context or self.folder, self.tag, *flags, check=check)
        print(ended.stdout)
        return ended

    def big_layer(self):
        (digest,) = (d for step, d in buildah.layers(self.tag).items() if "require-hash" in step)
        return digest

    def python(self, code):
        return buildah.run(self.tag, "python3", "-c", code).stdout.strip()


@pytest.fixture
def project(tmp_path):
    buildah.make_base()
    yield (made := Project(tmp_path / "project"))
    buildah.buildah("rmi", *made.tags, check=False)


def new_knowngood(folder):
    """A PYTHONPATH with a knowngood that has one more module."""
    for name in "bisect", "probes", "constraints":
        shutil.copytree(shipped.PROBES.parent / name, folder / name)
    (folder / "bisect/knowngood/added.py").touch()
    return str(folder / "bisect")


def files(tag):
    return set(buildah.run(tag, *["find", "/", "-xdev", "-not", "-type", "d"]).stdout.splitlines())


def test_only_a_changed_pin_rebuilds_the_big_layer(kg, index, project, tmp_path):
    index.add("kg-engine", "1.0")
    stack = write_stack(kg, {"kg-engine": "*"}, "import kg_engine", '[env]\nSEED = "0"')
    project.adopt(kg("bisect", stack))
    assert "passes (evidence: cpu" in project.build().stdout
    first = project.big_layer()
    added = {path for path in files(project.tag) - files(buildah.BASE) if "kg_engine" not in path}
    kept = "constraints.txt", "requirements.txt", "SHA256SUMS"
    assert added == {f"/opt/knowngood/{name}" for name in kept}

    with (project.image / "constraints.txt").open("a") as lock:
        lock.write("# evidence: gpu\n")
    assert "passes (evidence: cpu" in project.build().stdout
    assert project.big_layer() == first

    project.merge(kg("bisect", stack, PYTHONPATH=new_knowngood(tmp_path / "new")))
    assert "passes (evidence: cpu" in project.build().stdout
    assert project.big_layer() == first

    index.add("kg-engine", "2.0")
    project.merge(kg("bisect", stack))
    project.build()
    assert project.big_layer() != first
    assert project.python("import kg_engine; print(kg_engine.__version__)") == "2.0"

    project.merge(kg("bisect", stack, "--env", "SEED=1"))
    stale = project.build(check=False)
    assert stale.returncode and "SEED is '0', and the lock has '1'" in stale.stdout


def test_uv_a_user_secrets_and_a_check_without_a_network(kg, index, project, tmp_path):
    """With a wheel of the user's, one from a git commit, and one that --build made."""
    compiled_pair(index, wheel=False)
    source = checkout(tmp_path / "source", "kg_cache", "0.5", [], "")
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=source, text=True).strip()
    index.credentials = "me:opensesame"
    netrc = tmp_path / "netrc"
    netrc.write_text("machine 127.0.0.1 login me password opensesame\n")
    wheel = build_wheel(kg.folder / "dist", "kg-engine", "1.0+own", {"kg_engine.py": ""})
    code = (
        "import os, kg_engine, kg_cache, ext\nassert os.environ['HUB_TOKEN'][::-1] == '2retnuh'\n"
    )
    code += "assert 'broken' not in open(os.environ['KNOWNGOOD_DEPLOYMENT']).read()"
    packages = {"kg-engine": f"dist/{wheel.name}", "kg-cache": f"git+file://{source}@{commit}"}
    stack = write_stack(kg, packages | {"ext": "*", "core": "*"}, code)
    kg.write("model/config.json", '{"model_type": "llama"}')
    flags = "--pass-env", "HUB_TOKEN", "--deployment", "vllm serve model", "--build", "ext"
    ran = kg("bisect", stack, *flags, HUB_TOKEN="hunter2", NETRC=str(netrc))
    project.adopt(ran, f"{START}ENV UV_TORCH_BACKEND=cpu UV_CONSTRAINT=/gone.txt\nUSER 1000\n")
    (token := tmp_path / "token").write_text("hunter2\n")
    login = *UV, "--secret", f"id=netrc,src={netrc}"

    without = project.build(*login, check=False)
    assert without.returncode and "--secret id=HUB_TOKEN" in without.stdout
    assert "passes for " in project.build(*login, "--secret", f"id=HUB_TOKEN,src={token}").stdout
    search = ["grep", "-rlE", "hunter2|opensesame", "/opt", "/run", "/tmp", "/var/tmp", "/home"]
    assert not buildah.run(project.tag, *search, check=False).stdout
    assert project.python("import importlib.util as u; print(u.find_spec('knowngood'))") == "None"

    recipe = "--file", project.image / "Dockerfile.check", "--build-arg", f"IMAGE={project.tag}"
    project.build(*login, *recipe, context=project.image)
    kg.write("engine.sh", "vllm serve model --served-model-name x --tokenizer broken")
    options = "--env", "HUB_TOKEN=hunter2", "--volume", f"{kg.folder}:/deployment:ro"

    def check(*words):
        command = "sh", "/check/check.sh", *words
        offline = "unshare", "--net"
        return buildah.run(project.tag, *command, flags=options, under=offline, check=False)

    assert (passed := check()).returncode == 0, passed
    failed = check("--deployment", "/deployment/engine.sh")
    assert failed.returncode == 1 and "AssertionError" in failed.stdout, failed
    refused = check("--require", "gpu")
    assert refused.returncode == 1 and "gpu evidence was required" in refused.stdout, refused
