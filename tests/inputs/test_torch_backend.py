"""UV_TORCH_BACKEND means here what it means to uv."""

import re
import shutil
import subprocess
import sys

import pytest
from packaging.version import Version
from uv import find_uv_bin

from knowngood.host.gpus import Gpus
from knowngood.host.targets import choose_target, driver_of
from knowngood.inputs import shipped
from knowngood.inputs.torch_backend import backend_index
from knowngood.model.errors import BadInput
from support.images import Image, write_stack
from support.torch_index import torch_index

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")


def test_a_lock_takes_only_torch_from_its_index(kg, index, tmp_path, own_bytecode):
    index.add("torch", "2.9.0")
    index.add("oldtool", "80.0")
    index.add("engine", "0.8.0", requires=["torch==2.9.0"])
    index.add("engine", "0.12.0", requires=["torch==2.9.0", "oldtool>=77", "triton"])
    index.add("triton", "3.5.0", {"triton.py": "raise ValueError('the default index')"})
    stack = write_stack(kg, {"engine": "*", "torch": "*"}, "import engine, torch, triton")
    with torch_index(tmp_path / "cuda", "cu129") as (cuda, env):
        wheels = [cuda.add("torch", "2.9.0+cu129", requires=["oldtool"])]
        wheels += [cuda.add("triton", "3.5.0")]
        cuda.add("oldtool", "70.2.0")
        ran = kg("bisect", stack, "--as-of", "2024-06-01", UV_TORCH_BACKEND="cu129", **env)
        pins = {"engine": "0.12.0", "oldtool": "80.0", "torch": "2.9.0+cu129", "triton": "3.5.0"}
        assert ran.status == 0 and ran.result["pins"] == pins, ran
        for installer in "pip", "uv":
            image = Image(tmp_path / installer, installer, own_bytecode, env)
            image.env["UV_TORCH_BACKEND"] = "cpu"  # as a base image may set it
            image.build(ran, tmp_path / f"{installer}-root", last=-1)
            assert image.versions() == pins and all(map(image.holds, wheels))


def test_the_list_of_packages_is_uvs(index, tmp_path):
    listed = shipped.load("torch-backend")["packages"]
    others = ["flash-attn", "numpy", "torch-model-archiver", "torchdata", "vllm"]
    with torch_index(tmp_path / "cuda", "cpu") as (cuda, env):
        for name in *listed, *others:
            index.add(name, "1.0")
            cuda.add(name, "1.0+cpu")
        command = [find_uv_bin(), "pip", "compile", "-", "--no-config", "--no-cache", "--no-deps"]
        command += ["--torch-backend=cpu", "--default-index", index.url, "-p", sys.executable]
        asked = "\n".join([*listed, *others])
        chosen = subprocess.check_output(command, input=asked, env=env, text=True)
    assert re.findall(r"(?m)^(\S+)==1.0\+cpu", chosen) == listed


@pytest.mark.parametrize(
    ("flags", "backend"), [({"cuda": "12.9"}, "cu12"), ({"driver": "580"}, "cu13")]
)
def test_auto_is_for_the_target_and_not_for_this_host(flags, backend):
    target = choose_target(Version("3.12.1"), Gpus(), **flags)
    assert backend_index("auto", driver_of(target)).rpartition("/")[2].startswith(backend)


def test_a_backend_that_uv_lacks_is_refused():
    with pytest.raises(BadInput, match="torch-backend"):
        backend_index("cuda12", None)
