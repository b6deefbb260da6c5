"""A project whose dependency update holds one harmless upgrade and one that breaks it."""

import shutil
import subprocess

from uv import find_uv_bin

from knowngood.inputs.lists import read_list

HUNT = "--", "python", "-c", "import app"


def publish(index):
    index.add("app", "1.0", {"app.py": "from lib import quote"}, ["lib", "other"])
    for version, code in ("1.0", "quote = 1"), ("2.0", "quote = 2"), ("3.0", ""):
        index.add("lib", version, {"lib.py": code}, ['other; extra == "fast"'])
    for version in "1.0", "2.0":
        index.add("other", version)


def pyproject(more=""):
    project = 'name = "mine"\nversion = "1"\nrequires-python = ">=3.11"'
    return {"pyproject.toml": f'[project]\n{project}\ndependencies = ["app", {more}]\n'}


def uv(kg, *words):
    env = kg.env | {"UV_CACHE_DIR": str(kg.cache / "own-uv")}
    subprocess.run([find_uv_bin(), "-q", *words], cwd=kg.folder, env=env, check=True)


def update(kg, lock, before, after, write_lock):
    """Leaves the project as it was in `good`, and updated in its own folder."""
    for name, text in before.items():
        kg.write(name, text)
    write_lock("-P", "lib==1.0", "-P", "other==1.0")
    for name in (lock, *before):
        (kg.folder / "good" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(kg.folder / name, kg.folder / "good" / name)
    for name, text in after.items():
        kg.write(name, text)
    write_lock("-U")


def locked(kg, lock):
    return {pin.name: str(pin.version) for pin in read_list(str(kg.folder / lock)).pins}
