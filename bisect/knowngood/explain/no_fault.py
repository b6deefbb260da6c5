"""Errors that the machine, a setting or a file of the user's causes. No wheel need be read."""

import re
import shlex
from pathlib import PureWindowsPath

from knowngood.explain.findings import finding, print_file, quoting
from knowngood.explain.packages import Packages
from knowngood.explain.ranges import sample
from knowngood.failures.needs import need_of
from knowngood.model.log import Crash, Frame, member_of, top_module
from knowngood.model.result import Finding
from knowngood.wheels.outline import is_standard

_A_SETTING = r"--[a-z][\w-]+|\b[A-Za-z]\w*_\w+=\w+|`[A-Za-z]\w*_\w+`"
_ADVISES = re.compile(
    r"(?i:\b(?:set|pass|add|specify|use|run with|(?:in|de)crease|lower|reduce|remove|(?:en|dis)able"
    r"|setting|passing|adding|using|(?:in|de)creasing|lowering|reducing))\b"
    rf"[\w `'\"]{{0,40}}?({_A_SETTING})"
)
_NAMES = re.compile(
    r"(?<![\w-])(--[a-z][\w-]+)|`(\w+)` (?:argument|option|flag|setting)"
    r"|\b([a-z]+(?:_[a-z]+)+) \(\d+\) (?:must|should|is (?:small|larg|great|less))"
)
_NOT_THE_CURE = re.compile(
    r"(?i)version|install|upgrad|updat|deprecat|debug|suppress|bypass|skip|stack ?trace|report"
    r"|more (?:info|detail)|\bpip\b"
)
_A_CHECK = re.compile(r"(?:Value|Assertion|Validation|Runtime|NotImplemented)Error$")


def explain_setting(packages: Packages, crash: Crash) -> Finding | None:
    text = crash.error if need_of(crash) else f"{crash.error} {crash.more}"
    for known in packages.hints.no_fault.values():
        paths = " ".join(frame.path for frame in crash.frames)
        if re.search(known["error"], text) and re.search(known.get("frame", ""), paths):
            cause = f"{known['cause']} No pin is at fault."
            return quoting(finding((), cause, fix=known["fix"], confirm=known["confirm"]), crash)
    return None


def explain_advice(crash: Crash) -> Finding | None:
    """A check refused a setting, and its message says which to change. It comes after the wheels
    gave no answer."""
    text = f"{crash.message} {crash.more}".partition("For further information")[0]
    advice = _ADVISES.search(text)
    if crash.kind.endswith(("ValueError", "ValidationError")):
        advice = advice or _NAMES.search(text)
    if not (advice and _A_CHECK.search(crash.kind)) or _NOT_THE_CURE.search(text):
        return None
    setting = next(filter(None, advice.groups())).strip("`")
    found = finding(
        (),
        f"A check refused a setting, and the error names {setting}. No pin seems to be at fault.",
        fix=f"Change {setting} as the error says.",
        confirm=f"grep -rn -e {shlex.quote(setting.partition('=')[0])} .  # where it is set",
    )
    return quoting(found, crash, *crash.frames[-1:])


def explain_shadow(packages: Packages, crash: Crash) -> Finding | None:
    """A file of the user's has the name of a module that was meant to come from elsewhere."""
    need = need_of(crash)
    circular = re.search(r"partially initialized module '(\w+)'", crash.message)
    if not (top := circular[1] if circular else need and top_module(need.module)):
        return None
    own = [frame for frame in crash.frames if _is_script(frame.path, top)]
    in_message = need and _is_script(need.path.partition(")")[0], top)
    told = in_message and ("consider renaming" in crash.message or _is_taken(packages, crash, top))
    if not told and not any(_imports(frame, top) for frame in own):
        return None
    found = finding(
        (),
        f"Your own {top}.py hides the module of that name. No pin is at fault.",
        fix=f"Rename your {top}.py.",
        confirm=print_file(top),
    )
    return quoting(found, crash, *own[:1])


def _is_taken(packages: Packages, crash: Crash, top: str) -> bool:
    """Whether the module that was meant can't be a lone file in some other folder. A distribution
    that is one file can: `pip install --target` puts it anywhere."""
    if is_standard(top):
        return True
    known = top in (*packages.hints.modules, *packages.hints.versions, *packages.stated)
    asked_by_a_package = any(frame.member for frame in crash.frames[-1:])
    name = packages.distribution(top) if known or asked_by_a_package else None
    wheels = [packages.wheel(r) for r in sample(packages.releases(name), 3)] if name else []
    return bool(wheels) and not any(f"{top}.py" in wheel.files_of(top) for wheel in wheels)


def _is_script(path: str, module: str) -> bool:
    file = PureWindowsPath(path)  # It takes either slash.
    of_python = re.fullmatch(r"(?i)lib|py(?:thon|py)[\d.]+t?|.*-packages", file.parent.name)
    return file.name == f"{module}.py" and not of_python and not member_of(path)


def _imports(frame: Frame, module: str) -> bool:
    return re.match(rf"(?:import|from) {module}\b", frame.source) is not None
