"""A hunt's way out in the project's own terms: edits and commands, and rules for its bots."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from knowngood.model.culprit import Culprit
from knowngood.model.origins import GitSource
from knowngood.model.project_lock import Declaration, ProjectLock, Tool
from knowngood.outputs.markdown import code, fenced, shortened
from knowngood.outputs.run_folder import shown
from knowngood.outputs.ways_out import ways_out


@dataclass(frozen=True, slots=True)
class Move:
    """One pin that has to change."""

    name: str
    before: Version
    after: Version
    address: str = ""
    """`git+URL@COMMIT`, for a package that no index has."""

    @property
    def limit(self) -> str:
        """Downwards, not `==`: a lock may hold an even older release for another Python."""
        if self.address:
            return f" @ {self.address}"
        down = self.after < self.before and not self.after.local
        return f"{'<=' if down else '=='}{self.after}"


@dataclass(frozen=True, slots=True)
class Edit:
    path: Path
    old: str
    """Empty for a line that is added at the end."""
    new: str


@dataclass(frozen=True, slots=True)
class Fix:
    project: ProjectLock
    edits: tuple[Edit, ...]
    commands: tuple[tuple[str, ...], ...]

    def lines(self) -> Iterator[str]:
        for edit in self.edits:
            change = f"change {edit.old} to {edit.new}" if edit.old else f"add {edit.new}"
            yield f"In {shown(edit.path)}, {change}"
        folder = self.project.folder
        start = "" if folder == Path.cwd() else f"cd {shlex.quote(shown(folder))} && "
        if self.commands:
            yield start + " && ".join(map(shlex.join, self.commands))


def fixes_for(locks: Sequence[ProjectLock], wanted: Sequence[Move]) -> list[Fix]:
    """A pin changes in each file that lists it. One that none lists goes into the first."""
    listed = {name for lock in locks for name in lock.listed}
    fixes = []
    for lock in locks:
        own = [
            m for m in wanted if (m.name in lock.listed if m.name in listed else lock is locks[0])
        ]
        fixes += [fix_for(lock, own)] if own else []
    return fixes


def fix_for(project: ProjectLock, wanted: Sequence[Move]) -> Fix:
    edits: list[Edit] = []
    commands: list[tuple[str, ...]] = []
    upgrades: list[str] = []
    for move in wanted:
        declared = [d for d in project.declarations if d.name == move.name]
        requirement = move.name + move.limit
        if project.tool is Tool.UV and move.address:
            # Without --frozen each would lock, while the others still name the old commit.
            places = project.places.get(move.name, [()])
            commands += [("uv", "add", "--frozen", *flags, requirement) for flags in places]
        elif project.tool is Tool.POETRY and (move.address or not declared):
            groups = project.groups.get(move.name) or ["main"]
            group = () if "main" in groups else ("--group", groups[0])
            commands.append(("poetry", "add", "--lock", *group, requirement))
        elif project.tool is Tool.HAND and not declared:
            pin = requirement if move.address else f"{move.name}=={move.after}"
            edits.append(Edit(project.path, "", pin))
        else:
            # Poetry and pip can't move one pin within a range, so the range itself must say it.
            by_flag = project.tool in (Tool.UV, Tool.COMPILER) and not move.address
            in_the_way = (d for d in declared if not by_flag or move.after not in d.specifier)
            edits += [_edit(declaration, move) for declaration in in_the_way]
            upgrades += ["--upgrade-package", requirement] * by_flag
    if project.command and (edits or upgrades or project.tool is Tool.UV):
        commands.append((*project.command, *upgrades))
    if project.tool is Tool.POETRY:  # Pins that move in step must be added at once.
        commands = _joined(commands)
    return Fix(project, tuple(dict.fromkeys(edits)), tuple(commands))


def _joined(commands: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """`poetry add` locks too, so it takes the place of `poetry lock`."""
    added: dict[tuple[str, ...], list[str]] = {}
    for command in (command for command in commands if command[1] == "add"):
        added.setdefault(command[:-1], []).append(command[-1])
    return [(*start, *names) for start, names in added.items()] or list(commands)


def _edit(declaration: Declaration, move: Move) -> Edit:
    before, after = declaration.before, declaration.after
    new = move.address or _widened(declaration.specifier, move)
    return Edit(declaration.path, before + declaration.written + after, before + new + after)


def _widened(declared: SpecifierSet, move: Move) -> str:
    """The declared range, changed as little as takes it to the new version."""
    if move.limit.startswith("==") or any(clause.operator[:2] == "==" for clause in declared):
        return f"=={move.after}"
    lower = [c for c in declared if c.operator[0] in ">~!" and c.contains(move.after, True)]
    return ",".join([*sorted(map(str, lower)), move.limit])


def bot_rules(culprits: Sequence[Culprit]) -> dict[str, tuple[str, str]]:
    """For each bot: where its rule goes, and the rule that stops it proposing the break again."""
    caps = [Requirement(text) for c in culprits for text in ways_out(c)[0].requirements[:1]]
    clauses = [(cap.name, clause) for cap in caps for clause in cap.specifier]
    held = [(name, clause) for name, clause in clauses if clause.operator in ("<", "<=")]
    commits = [cap.name for cap in caps if GitSource.parse(cap.url or "")]  # They have no range.
    if not (held or commits):
        return {}
    ignored = "".join(
        f'\n  - dependency-name: "{name}"\n'
        f'    versions: ["{">=" if clause.operator == "<" else ">"}{clause.version}"]'
        for name, clause in held
    )
    ignored += "".join(f'\n  - dependency-name: "{name}"' for name in commits)
    allowed = [
        *({"matchPackageNames": [name], "allowedVersions": str(c)} for name, c in held),
        *({"matchDepNames": [name], "enabled": False} for name in commits),
    ]
    return {
        "dependabot": ("this project's entry in .github/dependabot.yml", f"ignore:{ignored}"),
        "renovate": ("Renovate's packageRules", ",\n".join(map(json.dumps, allowed))),
    }


def fix_markdown(
    culprits: Sequence[Culprit], steps: Sequence[str], outcome: str, notes: Sequence[str] = ()
) -> str:
    """fix.md: a comment for the pull request that broke."""
    blocks = []
    for culprit in culprits:
        blocks.append(f"### {culprit.change} breaks this project")
        blocks.append(code(shortened(culprit.failure.error)))
        ways = ways_out(culprit)
        blocks.append("\n".join(f"- {w.sentence} {code(' '.join(w.requirements))}" for w in ways))
    blocks += [outcome, fenced("\n".join(steps))] if steps else []
    blocks += ["The hunt's notes:", fenced("\n".join(notes))] if notes else []
    for bot, (place, rule) in bot_rules(culprits).items():
        blocks += [f"To keep {bot.title()} from proposing it again, add to {place}:", fenced(rule)]
    return "\n\n".join(blocks) + "\n"
