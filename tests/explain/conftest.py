import json
import subprocess
import sys
import zipfile

import pytest

from knowngood.cli.main import main
from support.server import LocalIndex


class World:
    """An index, and real crashes of the wheels on it."""

    def __init__(self, index, folder, capsys):
        self.index, self.folder, self.capsys = index, folder, capsys
        self.wheels, self.runs = {}, 0

    def add(self, name, version, files, requires=(), **options):
        if isinstance(files, str):
            files = {f"{name}/__init__.py": files}
        options.setdefault("urls", {"Source": f"https://github.com/{name}-org/{name}"})
        self.wheels[f"{name}=={version}"] = self.index.add(
            name, version, files, requires, **options
        )

    def crash(self, code, *pins):
        self.runs += 1
        site = self.folder / f"{self.runs}/lib/python3.12/site-packages"
        for pin in pins:
            with zipfile.ZipFile(self.wheels[pin]) as wheel:
                wheel.extractall(site)
        (self.folder / "app.py").write_text(code)
        done = subprocess.run(
            [sys.executable, "-S", "-B", self.folder / "app.py"],
            env={"PYTHONPATH": str(site)},
            capture_output=True,
            text=True,
        )
        assert done.returncode, "it was meant to fail"
        return done.stderr

    def explain(self, *texts):
        """result.json, with the exit status and the last screen."""
        paths = [self.folder / f"input-{number}.txt" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        status = main(["explain", *map(str, paths), "--json", "--run-dir", "run"])
        out, err = self.capsys.readouterr()
        assert status in (0, 4), err
        return {"findings": [], "notes": []} | json.loads(out) | {"exit": status, "screen": err}

    def finding(self, *texts):
        (found,) = self.explain(*texts)["findings"]
        return found


@pytest.fixture
def world(tmp_path, monkeypatch, capsys):
    with LocalIndex(tmp_path / "index") as index:
        monkeypatch.chdir(tmp_path)
        for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_INDEX_URL", "UV_FIND_LINKS"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("UV_NO_CONFIG", "1")
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        monkeypatch.setenv("KNOWNGOOD_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("KNOWNGOOD_DEBUG", "1")
        monkeypatch.setenv("COLUMNS", "100")
        yield World(index, tmp_path, capsys)
