"""Something is missing, and no other release of the suspect would supply it."""

import re

from packaging.version import Version

from knowngood.explain.caller import Caller
from knowngood.explain.findings import finding, pip_install, pip_show, print_file
from knowngood.explain.packages import Installed
from knowngood.failures.needs import Need
from knowngood.model.log import top_module
from knowngood.model.requirements import extra_of
from knowngood.model.result import Finding
from knowngood.wheels.outline import is_standard


def from_python(caller: Caller, need: Need) -> Finding | None:
    if not is_standard(need.module):
        return None
    python = caller.packages.log.facts.python
    provider = f"Python {python.major}.{python.minor}" if python else "Python"
    return upgrade_caller(caller, need, provider) or _removed(caller, need)


def _removed(caller: Caller, need: Need) -> Finding | None:
    packages = caller.packages
    python = packages.log.facts.python
    for since, names in packages.hints.removed.items():
        version = Version(since)
        backport = next((b for n, b in names.items() if re.fullmatch(n, need.dotted)), None)
        if backport is None or (python and python < version):
            continue
        older = f"Python 3.{version.minor - 1} or earlier"
        fix = f"Use {older}, or code that does without it."
        if backport:
            requirement = backport.format(top_module(need.dotted))
            fix = f"{pip_install(requirement)}, which brings it back. Or use {older}."
        return finding(
            ("python", caller.name),
            f"{caller} uses {need.shown}, which Python {since} removed.",
            requirement if backport else None,
            fix=fix,
            confirm="python --version",
        )
    return None


def upgrade_caller(caller: Caller, need: Need, provider: str) -> Finding | None:
    later = caller.release_without(need, later=True) if caller.name != provider else None
    if later is None:
        return None
    return finding(
        (later.name,),
        f"{caller} uses {need.shown}, which {provider} doesn't have here. "
        f"{later.name} {later.version} no longer does that.",
        f"{later.name}>={later.version}",
        owner=caller.packages.project(later.name),
    )


def not_installed(caller: Caller, need: Need, name: str) -> Finding | None:
    if caller.name == name or not (caller.member or name in caller.packages.hints.popular):
        return None
    packages, outline = caller.packages, caller.outline
    every = (r for release in caller.releases[-1:] for r in packages.requirements(release))
    declared = min((r for r in every if r.name == name), key=extra_of, default=None)
    cause, owner = f"{caller} imports {need.name}, and {name} isn't installed.", None
    if declared and extra_of(declared):
        cause += f" It comes with the extra {caller.name}[{extra_of(declared)}]."
    elif declared:
        cause += f" {caller.name} requires it, so the install left it out."
    elif caller.name and caller.releases:
        cause += f" {caller.name} doesn't declare it."
        if outline and any(module.startswith(need.name) for module, _ in outline["unconditional"]):
            owner = packages.project(caller.name)
    return finding(
        (name, caller.name),
        cause,
        f"{name}{declared.specifier if declared else ''}",
        owner=owner,
        confirmed=declared is not None,
        confirm=pip_show(name),
    )


def damaged(need: Need, installed: Installed) -> Finding | None:
    """Only a module's file is there for certain: a name may depend on what else is installed."""
    if need.kind != "module" or not installed.releases:
        return None
    version = installed.versions[0] if len(installed.versions) == 1 else "YOUR_VERSION"
    return finding(
        (),
        f"The wheel of {installed} has {need.shown}, so no pin is at fault. The install is "
        "damaged, or hidden by a checkout or a file of the same name, or another environment ran.",
        fix=f"pip install --force-reinstall --no-deps {installed.name}=={version}",
        confirm=print_file(need.name.partition(".")[0]),
    )


def shadowed(top: str, name: str) -> Finding:
    return finding(
        (),
        f"The {top} that was imported is one file, and the wheels of {name} hold a package. "
        "A file of the same name hides it, so no pin is at fault.",
        fix=f"Rename the {top}.py that comes first on the path.",
        confirm=print_file(top),
    )
