"""An earlier release from this repository's history, as a baseline."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from speed_clock import UV, run

REPOSITORY = Path(__file__).parent.parent


@dataclass(frozen=True)
class Release:
    revision: str
    source: Path
    command: tuple[str, ...]

    @classmethod
    def install(cls, revision: str, folder: Path) -> "Release":
        source = folder / "released"
        run(["git", "archive", f"--output={source}.tar", revision], REPOSITORY)
        shutil.unpack_archive(f"{source}.tar", source)
        return cls(revision, source, _install(source))

    def probes_in_todays_engine(self, folder: Path) -> tuple[str, ...]:
        """The command of a build that has this release's probes, stack files and locks."""
        source, caches = folder / "mixed", shutil.ignore_patterns("__pycache__")
        for part in "bisect", "constraints":
            shutil.copytree(REPOSITORY / part, source / part, ignore=caches)
        for file in REPOSITORY.iterdir():
            if file.is_file():
                shutil.copy(file, source)
        shutil.copytree(self.source / "probes", source / "probes", ignore=caches)
        for file in self.source.glob("constraints/*"):
            if file.name.startswith("constraints") or "[packages]" in file.read_text():
                shutil.copy(file, source / "constraints")
        return _install(source)


def _install(source: Path) -> tuple[str, ...]:
    place = source.with_name(f"{source.name}-env")
    run([UV, "venv", "--python", sys.executable, place])
    run([UV, "pip", "install", "--python", place, "--compile-bytecode", source])
    return str(place / "bin/python"), "-m", "knowngood"
