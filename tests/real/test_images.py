"""Three image builds, on local indexes laid out like the real ones, by pip and by uv.

The fragments' last step installs knowngood's own dependencies from the default index.
"""

import re
import zipfile

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from support.images import NATIVE, Image, checkout, compiled_pair, printed_install, write_stack
from support.server import LocalIndex
from support.wheels import build_wheel

INSTALLERS = ("pip", "uv")
OUTSIDE = {"PIP_EXTRA_INDEX_URL": PYPI_SIMPLE_ENDPOINT, "UV_EXTRA_INDEX_URL": PYPI_SIMPLE_ENDPOINT}


def short_install(ran):
    """The command in the short file's header, for the folder in which knowngood ran."""
    line = ran.read("constraints-short.txt").splitlines()[1].removeprefix("#   ")
    return re.sub(r" ([\w-]+\.txt)", rf" {ran.folder.name}/\1", line)


@pytest.fixture
def ways(kg, tmp_path, own_bytecode):
    """Each way to install a run's output, by each installer, on a fresh copy of the base."""

    def installed(ran, base="true", **arguments):
        for installer in INSTALLERS:
            for way in "printed", "fragment", *["pylock", "short"] * (installer == "uv"):
                image = Image(tmp_path / f"{installer}-{way}", installer, own_bytecode)
                image.sh(base, kg.folder)
                if way == "fragment":
                    place = str(tmp_path / f"{installer}-opt")
                    image.build(ran, place, last=-1, **arguments)
                    image.env |= OUTSIDE
                    assert "passes (evidence: cpu" in image.build(ran, place, first=-1).stdout
                else:
                    pylock = f"pip install --no-deps -r {ran.folder.name}/pylock.toml"
                    scripts = {"printed": printed_install(ran), "pylock": pylock}
                    image.sh(scripts.get(way) or short_install(ran), kg.folder)
                image.sh("python smoke.py", kg.folder)
                assert image.versions() == ran.result["pins"], (installer, way)
                yield image

    return installed


def test_own_wheel_with_a_cuda_index_a_source_per_version_and_an_override(
    kg, index, tmp_path, ways
):
    def built_for(cuda, name):
        return {f"{name}/__init__.py": f"CUDA = {cuda}"}

    index.add("kg-torch", "2.11.0", built_for(13, "kg_torch"), ["kg-nccl==2.27", "kg-lock"])
    index.add("kg-lock", "3.0")
    index.add("kg-nccl", "2.27")
    probed = [index.add("kg-nccl", "2.28")]
    for version in "0.5.2", "0.5.3":
        index.add("kg-cache", version, built_for(13, "kg_cache"), ["kg-torch"], tag=NATIVE)
    # The same version as on the default index, and a tag that installers like less.
    own = kg.folder / "releases/v0.5.2-cu129"
    probed += [build_wheel(own, "kg-cache", "0.5.2", built_for(12, "kg_cache"), ["kg-torch"])]
    needs = ["kg-torch==2.11.0", 'kg-lock; extra == "audio"']
    version, files = "0.25.1.dev7+gabc.cu129", built_for(12, "kg_engine")
    probed += [engine := build_wheel(kg.folder / "dist", "kg-engine", version, files, needs)]
    with (
        LocalIndex(tmp_path / "cu129", json=False, times=False) as cuda,
        LocalIndex(tmp_path / "releases", json=False, times=False, ranges=False) as releases,
    ):
        files = built_for(12, "kg_torch")
        probed += [cuda.add("kg-torch", "2.11.0+cu129", files, ["kg-nccl==2.27", "kg-lock"])]
        probed += [cuda.add("kg-lock", "2.0")]
        releases.add("kg-cache", "0.5.2", built_for(12, "kg_cache"), ["kg-torch"])
        page = kg.folder / "pages/v0.5.2-cu129/kg-cache/index.html"
        page.parent.mkdir(parents=True)
        page.write_text(f'<a href="{releases.links_url}{probed[1].name}">wheel</a>')
        code = (
            "import kg_engine as e, kg_cache as c, kg_torch as t\nassert e.CUDA == c.CUDA == t.CUDA"
        )
        packages = {"kg-engine[audio]": f"dist/{engine.name}", "kg-cache": "*", "kg-torch": "*"}
        sources = (
            f'[sources]\nindex = ["pages/v{{kg-cache}}-cu129", "{cuda.url}"]\n'
            'override = ["kg-nccl==2.28"]\n[env]\nPYTHONHASHSEED = "0"'
        )
        ran = kg("bisect", write_stack(kg, packages, code, sources))
        assert ran.status == 0, ran
        assert 'ENV PYTHONHASHSEED="0"' in ran.read("Dockerfile.fragment")
        for image in ways(ran):
            assert all(map(image.holds, probed)), image.folder


def test_frozen_base_and_a_source_build(kg, index, ways):
    compiled_pair(index)
    engine = index.add("kg-engine", "1.0", requires=["core==2.0"])
    index.add("kg-engine", "2.0", requires=["core==1.0"])
    kg.write("frozen.txt", "kg-engine==1.0\ncore==2.0\n")
    packages = {"kg-engine": "*", "ext": "*", "core": "*"}
    stack = write_stack(kg, packages, "import ext", 'loads = ["ext/*.so"]')
    refused = kg("bisect", stack, "--base", "frozen.txt")
    assert refused.status == 1, refused
    assert "add --build ext" in refused.out
    ran = kg("bisect", stack, "--base", "frozen.txt", "--build", "ext")
    (built,) = (ran.folder / "wheels").iterdir()
    base = f"pip install -r frozen.txt --index-url {index.url}"
    for image in ways(ran, base):
        assert image.holds(built) and image.holds(engine), image.folder


def test_the_copy_of_knowngood_has_its_command(kg, index):
    """An image whose own Python is too old starts it by that name."""
    index.add("app", "1.0")
    ran = kg("bisect", write_stack(kg, {"app": "*"}, ""))
    with zipfile.ZipFile(next(ran.folder.glob("image/knowngood-*.whl"))) as wheel:
        (scripts,) = [name for name in wheel.namelist() if name.endswith("entry_points.txt")]
        assert b"knowngood.cli.main:main" in wheel.read(scripts)


def test_recipe_by_pip(kg, index, tmp_path, own_bytecode):
    compiled_pair(index, {"kernels.cu": ""})
    stack = write_stack(kg, {"core": "2.0", "ext": "*"}, "import ext", 'loads = ["ext/*.so"]')
    ran = kg("bisect", stack, "--build", "ext", "--gpu", "12.0", "--gpu", "9.0")
    if "no nvcc here" in ran.err:
        pytest.skip("there is no nvcc")
    image = Image(tmp_path / "image", "pip", own_bytecode)
    image.build(ran, str(tmp_path / "opt"), last=-1, REBUILD="1")
    image.sh("python smoke.py", kg.folder)
    assert (image.site / "ext/shape").read_text() == "9.0;12.0 3.0"
    assert not (image.site / "ext-1.0.dist-info/direct_url.json").exists()


def test_editable_checkout_a_git_install_and_an_override(kg, index, tmp_path, own_bytecode, ways):
    index.add("kg-torch", "2.11.0", requires=["kg-nccl==2.27"])
    index.add("kg-nccl", "2.27")
    index.add("kg-nccl", "2.28")
    index.add("kg-engine", "0.25.1", requires=["kg-torch"])
    index.add("kg-cache", "0.5.3", requires=["kg-torch"])
    tools = index.add("kg-tools", "5.0", {"kg_tools.py": "OLD = 1"}, ["kg-torch"])
    index.add("kg-tools", "6.0", {"kg_tools.py": ""}, ["kg-torch"])
    engine = checkout(tmp_path / "e", "kg_engine", "0.1.dev1+gabc", ["kg-torch"], "COMMIT = 1")
    cache = checkout(tmp_path / "c", "kg_cache", "0.5.3", ["kg-torch"], "COMMIT = 2")
    base = (
        f"pip install --no-deps -e {engine} git+file://{cache} kg-torch==2.11.0 kg-nccl==2.28 "
        f"--index-url {index.url}"
    )
    first = Image(tmp_path / "base", "uv", own_bytecode)
    first.sh(base, kg.folder)
    code = "from kg_engine import COMMIT; from kg_cache import COMMIT; from kg_tools import OLD"
    stack = write_stack(kg, {"kg-engine": ">=0.8", "kg-cache": "*", "kg-tools": "*"}, code)
    ran = kg("bisect", stack, "--base", first.folder)
    assert ran.status == 0, ran
    for image in ways(ran, base):
        assert image.holds(tools), image.folder
        assert "vcs_info" in (image.site / "kg_cache-0.5.3.dist-info/direct_url.json").read_text()
        assert (image.site / "kg_engine.pth").exists()

    other = kg("bisect", stack, "--base", first.folder, "--platform", "aarch64-manylinux_2_35")
    assert other.result["pins"] == ran.result["pins"], other
    assert "not run: anything on aarch64-manylinux_2_35" in other.read("constraints.txt")

    (engine / "src/kg_engine.py").write_text("")
    assert kg("bisect", stack, "--base", first.folder).status == 1
