"""The flags that the commands share, as values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from packaging.requirements import Requirement

from knowngood.model.redact import redact_excerpt


@dataclass(frozen=True, slots=True)
class Options:
    """The flags that the commands share. Each overrides, or adds to, the stack file."""

    python: str | None = None
    cuda: str | None = None
    driver: str | None = None
    gpus: tuple[str, ...] = ()
    platform: str | None = None
    indexes: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    overrides: tuple[Requirement, ...] = ()
    build: frozenset[str] = frozenset()
    build_missing: bool = False
    as_of: datetime | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    pass_env: tuple[str, ...] = ()
    deployments: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    probes: tuple[str, ...] = ()
    require_gpu: bool = False
    require_complete: bool = False
    record: bool = False
    commits: bool = False
    repositories: Mapping[str, str] = field(default_factory=dict)
    """By package, what `--repo` gave."""
    commit_index: str | None = None
    """An `--index` whose address holds `{commit}`."""
    jobs: int | None = None
    timeout: float = 600
    fresh: bool = False
    dry_run: bool = False
    ray: str | None = None
    run_dir: Path | None = None
    arguments: tuple[str, ...] = ()
    """The whole command line, after `knowngood`."""

    @property
    def choice_flags(self) -> dict[str, Iterable[object]]:
        """Those that choose what is tried, for a command that tries the same again."""
        return {
            "--deployment": map(redact_excerpt, self.deployments),
            "--feature": self.features,
            "--probe": self.probes,
        }
