"""Small stand-ins for the real stack, and real installers to take our output."""

import ensurepip
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from uv import find_uv_bin

from support.wheels import shared_object

NATIVE = f"py3-none-manylinux_2_17_{os.uname().machine}"

OTHER = "x86_64" if os.uname().machine == "aarch64" else "aarch64"
PLATFORM, FOREIGN = f"{OTHER}-manylinux_2_30", f"py3-none-manylinux_2_28_{OTHER}"

BACKEND = """
import os, pathlib, subprocess, zipfile
import core, tool

def build_wheel(folder, config_settings=None, metadata_directory=None):
    version = pathlib.Path("PKG-INFO").read_text().split("Version: ")[2].split()[0]
    core_folder = os.path.dirname(core.__file__)
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", "ops.so", "ops.c", f"-I{core_folder}",
                    f"-L{core_folder}", "-lcore"], check=True)
    tag, info = f"py3-none-linux_{os.uname().machine}", f"ext-{version}.dist-info"
    path = os.path.join(folder, f"ext-{version}-{tag}.whl")
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as wheel:
        wheel.write("ops.so", "ext/ops.so")
        wheel.write("ext.py", "ext/__init__.py")
        wheel.writestr("ext/shape", f"{os.getenv('TORCH_CUDA_ARCH_LIST')} {tool.__version__}")
        wheel.write("PKG-INFO", f"{info}/METADATA")
        kind = f"Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: {tag}\\n"
        wheel.writestr(f"{info}/WHEEL", kind)
        wheel.writestr(f"{info}/RECORD", "".join(f"{n},,\\n" for n in wheel.namelist()))
    return f"ext-{version}-{tag}.whl"
"""
IN_TREE = """
import os, tomllib, zipfile

def build(folder, editable):
    project = tomllib.load(open("pyproject.toml", "rb"))["project"]
    name, stem = project["name"], f"{project['name']}-{project['version']}"
    needs = "".join(f"Requires-Dist: {line}\\n" for line in project["dependencies"])
    with zipfile.ZipFile(f"{folder}/{stem}-py3-none-any.whl", "w") as wheel:
        if editable:
            wheel.writestr(f"{name}.pth", os.path.abspath("src"))
        else:
            wheel.write(f"src/{name}.py", f"{name}.py")
        head = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: {project['version']}\\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", head + needs)
        kind = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
        wheel.writestr(f"{stem}.dist-info/WHEEL", kind)
        wheel.writestr(f"{stem}.dist-info/RECORD", "".join(f"{n},,\\n" for n in wheel.namelist()))
    return f"{stem}-py3-none-any.whl"

build_wheel = lambda folder, *args, **kwargs: build(folder, False)
build_editable = lambda folder, *args, **kwargs: build(folder, True)
"""
_LOADER = "import ctypes, os\n{}ctypes.CDLL(os.path.dirname(__file__) + '/{}')\n"


def write_stack(kg, packages, code, extra=""):
    """`extra` follows the probe's table."""
    lines = "".join(f'"{name}" = "{wanted}"\n' for name, wanted in packages.items())
    probe = 'name = "smoke"\ncommand = ["python", "smoke.py"]\ninputs = ["smoke.py"]'
    kg.write("smoke.py", code)
    return kg.write("stack.toml", f"[packages]\n{lines}[[probes]]\n{probe}\n{extra}\n")


def checkout(folder, name, version, requires, code):
    (folder / "src").mkdir(parents=True)
    (folder / f"src/{name}.py").write_text(code)
    (folder / "backend.py").write_text(IN_TREE)
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        f'[project]\nname = "{name}"\nversion = "{version}"\ndependencies = {json.dumps(requires)}'
    )
    for step in "init -q", "add .", "-c user.name=t -c user.email=t@example.com commit -qm one":
        subprocess.run(["git", *step.split()], cwd=folder, check=True)
    return folder


def engine_and_cache(index):
    """Only the oldest `cache` fits beside num 1.0 and nccl 2.0."""
    for version in "1.0", "2.0":
        index.add("engine", version, requires=["nccl==1.0", "num"])
        index.add("nccl", version)
        index.add("num", version)
        index.add("extra", version)
    index.add("cache", "1.0", requires=["num", "extra"])
    index.add("cache", "2.0", requires=["num>=2"])
    index.add("cache", "3.0", requires=["nccl==1.0"])


def compiled_pair(index, sources=None, wheel=True):
    """`ext`'s wheel is linked against core 1.0, and core 2.0 renamed the symbol that it needs."""
    libraries = {}
    for version, symbol in ("1.0", "core_one"), ("2.0", "core_two"):
        libraries[version] = shared_object(f"int {symbol}() {{ return 1; }}", soname="libcore.so")
        files = {
            "core/__init__.py": _LOADER.format("", "libcore.so"),
            "core/libcore.so": libraries[version],
            "core/core.h": f"int {symbol}();\n#define CORE {symbol}\n",
        }
        index.add("core", version, files, tag=NATIVE)
    index.add("tool", "3.0")
    loader = _LOADER.format("import core\n", "ops.so")
    if wheel:
        ops = shared_object(
            "int core_one(); int f() { return core_one(); }", link=[libraries["1.0"]]
        )
        index.add(
            "ext", "1.0", {"ext/__init__.py": loader, "ext/ops.so": ops}, ["core"], tag=NATIVE
        )
    project = {
        "pyproject.toml": '[build-system]\nrequires = ["core==1.0", "tool"]\n'
        'build-backend = "backend"\nbackend-path = ["."]\n',
        "backend.py": BACKEND,
        "ext.py": loader,
        "ops.c": '#include "core.h"\nint f() { return CORE(); }\n',
    }
    index.add("ext", "1.0", project | (sources or {}), ["core"], sdist_only=True)


class Image:
    """A fresh environment, and a shell whose `pip` is pip or uv."""

    def __init__(self, folder, installer, tools, env=None):
        self.folder = Path(folder)
        uv = find_uv_bin()
        subprocess.run([uv, "venv", "-q", "--no-config", "-p", sys.executable, folder], check=True)
        self.site = next(self.folder.glob("lib/python*/site-packages"))
        self.pip = f"{uv} pip" if installer == "uv" else f"python3 {_pip(Path(tools))}"
        outer = {k: v for k, v in os.environ.items() if not k.startswith(("UV_", "PIP_", "PYTHON"))}
        self.env = outer | {
            "PATH": f"{self.folder}/bin:{Path(uv).parent}:{os.environ['PATH']}",
            "VIRTUAL_ENV": str(self.folder),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_CACHE_DIR": "1",
            "UV_NO_CONFIG": "1",
            "UV_CACHE_DIR": str(self.folder.with_suffix(".cache")),
            "PYTHONPYCACHEPREFIX": str(tools),
            **(env or {}),
        }

    def sh(self, script, folder, check=True):
        script = re.sub(r"(?m)(?:^|(?<=\" )|(?<=; ))pip install", f"{self.pip} install", script)
        ended = subprocess.run(
            ["sh", "-ec", script], cwd=folder, env=self.env, capture_output=True, text=True
        )
        assert not (check and ended.returncode), f"{script}\n{ended.stdout}\n{ended.stderr}"
        return ended

    def build(self, ran, place, first=0, last=None, check=True, **arguments):
        """Carry out a fragment's instructions, with the folder `place` for the image's root."""
        text = ran.read("Dockerfile.fragment").replace("\\\n", "")
        text = re.sub("/(opt|run)/knowngood", rf"{place}\g<0>", text)
        steps = [line.split(" ", 1) for line in text.splitlines() if line and line[0] != "#"]
        for word, rest in steps[first:last]:
            if word in ("ARG", "ENV"):
                name, _, value = shlex.split(rest)[0].partition("=")
                self.env[name] = {"PIP": self.pip, **arguments}.get(name, value)
            elif word == "COPY":
                self.sh(f"mkdir -p {place}/opt/knowngood; cp -r {rest}", ran.folder)
            else:
                shutil.rmtree(f"{place}/run/knowngood", ignore_errors=True)
                for source, target in re.findall(r"type=bind,source=(\S+),target=(\S+)", rest):
                    shutil.copytree(ran.folder / source, target)
                ended = self.sh(re.sub(r"--mount=\S+", "", rest), ran.folder, check)
        return ended

    def versions(self):
        stems = (info.name.removesuffix(".dist-info") for info in self.site.glob("*.dist-info"))
        return {name.replace("_", "-"): v for name, v in (stem.split("-") for stem in stems)}

    def holds(self, wheel):
        """Whether every file of this wheel is installed, byte for byte."""
        with zipfile.ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if not name.endswith("RECORD")]
            paths = {name: self.site / name for name in names}
            return all(p.is_file() and p.read_bytes() == archive.read(n) for n, p in paths.items())


def printed_install(ran):
    return next(line.strip() for line in ran.out.splitlines() if line.startswith("  pip install"))


def _pip(tools):
    """The pip that comes with this Python."""
    if not (tools / "pip").exists():
        with zipfile.ZipFile(next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*"))) as wheel:
            wheel.extractall(tools / "pip")
    return tools / "pip/pip"
