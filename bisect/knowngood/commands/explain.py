"""`knowngood explain`: read logs, compare them with released wheels, and say what broke."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from os.path import expanduser
from pathlib import Path

from packaging.version import Version

from knowngood.explain.answer import replayable, result_of
from knowngood.explain.diagnose import Diagnosis, diagnose
from knowngood.explain.packages import Packages
from knowngood.failures.needs import need_of
from knowngood.host.cache import Cache
from knowngood.host.platforms import bare_target
from knowngood.index.client import Index
from knowngood.inputs.forms import read_forms
from knowngood.inputs.known_issues import read_known_issues, read_package_hints
from knowngood.inputs.logs import read_logs
from knowngood.model.errors import ToolError
from knowngood.model.progress import Progress
from knowngood.model.result import Result
from knowngood.model.sources import Sources
from knowngood.outputs.report import write_finding_reports
from knowngood.outputs.run_folder import RunFolder

_USUAL_PYTHON, _OLDER_PYTHON = Version("3.12"), Version("3.10")
_USUAL_GLIBC = "2_39"


def explain(
    paths: Sequence[str],
    sources: Sources,
    python: Version | None,
    platform: str | None,
    run_dir: Path | None,
    progress: Progress,
) -> tuple[Result, list[str]]:
    """With the arguments of a hunt that would tell, if it can't and the failure can be replayed."""
    issues, hints = read_known_issues(), read_package_hints()
    log = read_logs(paths, issues, hints)
    if python:
        log = replace(log, facts=replace(log.facts, python=python))
    # The log is seldom from this host. An old glibc would only hide the wheels that it ran.
    platform = platform or f"{log.facts.cpu or 'x86_64'}-manylinux_{_USUAL_GLIBC}"

    def diagnose_on(python: Version) -> Diagnosis:
        target = bare_target(_last_patch(python), platform)
        index = Index(sources, target, Cache.open().facts, stale_ok=True)
        return diagnose(Packages(index, log, hints, progress), issues)

    diagnosis = diagnose_on(log.facts.python or _USUAL_PYTHON)
    wanted = ((need_of(crash), crash) for crash in log.crashes if not crash.handled)
    needs = any(need and (need.module or crash.frames) for need, crash in wanted)
    undated = diagnosis.packages.undated
    if (needs or undated) and not (log.facts.python or diagnosis.findings or diagnosis.error):
        diagnosis = diagnose_on(_OLDER_PYTHON)  # Older releases have no wheel for the usual one.
    folder = RunFolder("explain", run_dir)
    hunt = _hunt(diagnosis, folder)
    result = result_of(diagnosis, hunt)
    result = write_finding_reports(folder, result, diagnosis.facts, read_forms())
    folder.finish(result)
    return result, hunt


def _hunt(diagnosis: Diagnosis, folder: RunFolder) -> list[str]:
    try:
        found = replayable(diagnosis)
    except ToolError:  # Without the index, no hunt could run.
        return []
    if found is None:
        return []
    pins, code = found
    bad = folder.write("bad.txt", "".join(f"{name}=={pins[name]}\n" for name in sorted(pins)))
    python = diagnosis.packages.index.target.minor_python
    state = [expanduser(bad)]
    if not diagnosis.packages.log.complete:  # The rest is then taken to be the newest.
        state = [f"{datetime.now(UTC):%Y-%m-%dT%H:%M:00Z}", "-r", *state]
    return ["bisect", "--python", python, "--bad", *state, "--", "python", "-c", code]


def _last_patch(python: Version) -> Version:
    """A path gives only 3.9, and some wheels refuse 3.9.0."""
    return python if len(python.release) > 2 else Version(f"{python}.99")
