"""A package says in its own words what it wants: a range of another, or "install X"."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from knowngood.explain.caller import Caller
from knowngood.explain.findings import finding, pip_install, quoting
from knowngood.explain.packages import Packages
from knowngood.failures.needs import caller_of
from knowngood.model.log import Crash
from knowngood.model.requirements import extra_of
from knowngood.model.result import Finding

_NAME = r"(?<![\w./-])(?P<name>[A-Za-z][\w-]*\w(?:\[[\w,-]+\])?)"
_NUMBER = r"\d+(?:\.\d+)*(?:(?:rc|\.post)\d+)?"
_VERSION = rf"v?(?P<version>{_NUMBER})"
_BOUND = rf"(?:[<>]=?|[=!~]=) ?v?{_NUMBER}"
_NAMED = rf"{_NAME}(?: library| package)?(?: version)?(?: of| must be| to be| is required to be)?"
_OR_MORE = r"(?:\+| (?:or|and) (?:newer|later|higher|greater|above|more recent))"
_OR_LESS = r" or (?:less|older|lower|earlier|below)"
_RANGES = (
    (rf"{_NAMED} ?\(?(?P<version>{_BOUND}(?:(?:, ?| and ){_BOUND})*)", ""),
    (rf"version {_VERSION}{_OR_MORE} of {_NAME}", ">="),
    (rf"{_NAMED} {_VERSION}{_OR_MORE}", ">="),
    (rf"{_NAMED}(?: to)? at least(?: version)? {_VERSION}", ">="),
    (rf"(?:at least|minimum(?: version of)?) {_NAMED}(?: is)? {_VERSION}", ">="),
    (rf"(?:upgrade|update) {_NAME} to(?: version)? {_VERSION}", ">="),
    (rf"{_NAMED} {_VERSION}{_OR_LESS}", "<="),
)
_MINIMUM = re.compile(
    rf"(?:minimum(?: required| supported)?|requires? (?:at least|a minimum)|at least)(?: version)?"
    rf"(?: of| is|:)? {_VERSION}"
)
"""A lower bound that stands apart from the package's name."""
_DEMANDS = re.compile(r"(?i)requir|\bneeds?\b|install|upgrade|update|must be|expected|only support")
_EXCLUDES = re.compile(
    r"(?i)(?:found|have|got|detected|installed|using|(?:not|n't|no longer|in) ?(?:support|compatib|"
    r"work)\w*)(?: with| is| version)?:? $|\b(?:for|since|in|from) $"
)
"""Before a range: it is what the package met, or what it can't use."""
_REFUSED = re.compile(r"\)? (?:is|are|was|has) (?:not|un|in(?:compat|stalled)|no longer|detected)")
_INSTALL = re.compile(
    rf"(?P<pip>pip3? )?\b[Ii]nstall (?P<upgrade>-U |--upgrade )?(?:the )?{_NAME}(?![\w+:/=<>-])"
)
_MISSING = re.compile(r"(?i)not (?:been )?(?:installed|found|available)|missing|requires|needs")
_MOST_NAMES = 4


def explain_demand(packages: Packages, crash: Crash) -> Finding | None:
    text = re.sub(r"""[`'"]""", "", f"{crash.message} {crash.more}")
    if not _DEMANDS.search(text) or crash.kind.endswith("SyntaxError"):
        return None
    caller = Caller.at(packages, caller_of(crash))
    if caller.frame and not caller.member:
        # The application's own words may name anything, so only a range of a known package counts.
        found = _unmet_range(caller, text, is_import=False)
        known = found and found.packages[0] in packages.hints.popular
        return quoting(found, crash, caller.frame) if found and known else None
    text_shows_need = crash.kind.endswith(
        ("ImportError", "ModuleNotFoundError", "PackageNotFoundError")
    )
    found = _newer_python(caller, text) or _unmet_range(caller, text, is_import=text_shows_need)
    if not found and (text_shows_need or _MISSING.search(text)):
        found = _to_install(caller, text, is_import=text_shows_need)
    return found and quoting(found, crash, caller.frame)


def _newer_python(caller: Caller, text: str) -> Finding | None:
    python = caller.packages.log.facts.python
    for wanted, _ in _ranges_in(text):
        too_old = all(bound.operator == ">=" for bound in wanted.specifier)
        if wanted.name.lower() == "python" and python and too_old:
            # A path shows no patch release, so only the minor version can be compared.
            if f"{python.major}.{python.minor}.99" in wanted.specifier:
                return None
            cause = f"{caller} needs Python{wanted.specifier} here, and this is Python {python}."
            fix = f"Use Python{wanted.specifier}."
            return finding(("python", caller.name), cause, fix=fix, confirm="python --version")
    return None


def _unmet_range(caller: Caller, text: str, *, is_import: bool) -> Finding | None:
    packages = caller.packages
    for wanted, spelt in (*list(_ranges_in(text))[:_MOST_NAMES], *_minimum_in(caller, text)):
        for_pip = f"install {spelt}" in text or (is_import and re.search(r"\w[<>=!~]", spelt))
        name = known_name(caller, wanted.name, by_pip=bool(for_pip))
        if name is None or name == caller.name:
            continue
        stated, releases = packages.stated.get(name, ()), packages.index.releases(name)
        if any(wanted.specifier.contains(version, prereleases=True) for version in stated):
            continue
        if not any(release.version in wanted.specifier for release in releases):
            continue
        requirement = name + str(wanted).removeprefix(wanted.name)
        have = f", and {name} {stated[-1]} is installed" if stated else ""
        cause = f"{caller} says that it needs {requirement}{have}."
        return finding((name, caller.name), cause, requirement)
    return None


def _ranges_in(text: str) -> Iterator[tuple[Requirement, str]]:
    """Each with the words that spell it."""
    for form, sign in _RANGES:
        for found in re.finditer(form, text):
            if _EXCLUDES.search(text[: found.start()]) or _REFUSED.match(text, found.end()):
                continue
            bounds = sign + found["version"].replace(" and ", ",").replace("v", "")
            if sign == "<=" and bounds.count(".") == 1:  # "2.2 or less" takes in 2.2.6.
                major, minor = re.findall(r"\d+", bounds)[:2]
                bounds = f"<{major}.{int(minor) + 1}"
            with suppress(InvalidRequirement):
                yield Requirement(found["name"] + bounds), found[0]


def _minimum_in(caller: Caller, text: str) -> Iterator[tuple[Requirement, str]]:
    """With the one known package that its sentence names."""
    for sentence in text.split(". "):
        found = _MINIMUM.search(sentence)
        if found and "." in found["version"] and "version" in sentence.lower():
            names = {known_name(caller, word) for word in re.findall(_NAME, sentence)}
            others = names - {None, caller.name}
            if len(others) == 1 and not re.search(r"\b(?:Python|CUDA|[Dd]river)\b", sentence):
                yield Requirement(f"{others.pop()}>={found['version']}"), found[0]


def _to_install(caller: Caller, text: str, *, is_import: bool) -> Finding | None:
    packages = caller.packages
    for found in list(_INSTALL.finditer(text))[:_MOST_NAMES]:
        spelt, bracket, extras = found["name"].partition("[")
        name = known_name(caller, spelt, by_pip=bool(found["pip"]))
        if name is None or (found["upgrade"] and not is_import):
            continue  # "Try upgrading" ends many a message about a mistake in the input.
        if (name == caller.name or name in packages.stated) and not (extras or found["upgrade"]):
            continue
        requirement = name + bracket + extras
        if extras and len(versions := packages.installed(name).versions) == 1:
            requirement += f"=={versions[0]}"
        result = finding(
            (name, caller.name),
            f"{caller} asks for {'a newer ' * bool(found['upgrade'])}{name}{bracket}{extras}."
            + _brought_by(caller, name, extras.rstrip("]")),
            requirement,
        )
        if found["upgrade"]:
            return replace(result, fix=f"{pip_install(requirement)} --upgrade", requirements=())
        return result
    return None


def _brought_by(caller: Caller, name: str, extra: str) -> str:
    declared = (r for one in caller.releases[-1:] for r in caller.packages.requirements(one))
    brought = [r.name for r in declared if extra and name == caller.name and extra_of(r)]
    if brought and caller.wheel:
        always = caller.wheel.requires()
        brought = [n for n in caller.wheel.requires(canonicalize_name(extra)) if n not in always]
    return f" That extra brings {', '.join(brought)}." if brought else ""


def known_name(caller: Caller, word: str, *, by_pip: bool = False) -> str | None:
    """Nearly every word is some stranger's package. So it must be known from elsewhere, or be
    written for pip."""
    packages, hints = caller.packages, caller.packages.hints
    plain = canonicalize_name(word)
    names = [*hints.modules.get(word, ()), hints.aliases.get(plain, plain)]
    known = {caller.name, *caller.requires, *packages.stated, *hints.popular}
    imports = caller.outline["imports"] if caller.outline else ()
    known |= {canonicalize_name(path.partition(".")[0]) for path in imports}
    name = next((name for name in names if name in known), names[-1] if by_pip else None)
    return name if name and name != "python" and packages.published(name) else None
