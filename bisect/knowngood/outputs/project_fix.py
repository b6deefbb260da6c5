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
    folder: Path
    edits: tuple[Edit, ...]
    commands: tuple[tuple[str, ...], ...]

    def lines(self) -> Iterator[str]:
        for edit in self.edits:
            change = f"change {edit.old} to {edit.new}" if edit.old else f"add {edit.new}"
            yield f"In {shown(edit.path)}, {change}"
        start = "" if self.folder == Path.cwd() else f"cd {shlex.quote(shown(self.folder))} && "
        if self.commands:
            yield start + " && ".join(map(shlex.join, self.commands))


def fix_for(project: ProjectLock, wanted: Sequence[Move]) -> Fix:
    edits: list[Edit] = []
    commands: list[tuple[str, ...]] = []
    upgrades: list[str] = []
    for move in wanted:
        declared = [d for d in project.declarations if d.name == move.name]
        requirement = move.name + move.limit
        if project.tool is Tool.UV and move.address:
            commands.append(("uv", "add", "--no-sync", requirement))
        elif project.tool is Tool.POETRY and (move.address or not declared):
            groups = project.groups.get(move.name) or ["main"]
            group = () if "main" in groups else ("--group", groups[0])
            commands.append(("poetry", "add", "--lock", *group, requirement))
        elif project.tool is Tool.HAND and not declared:
            edits.append(Edit(project.path, "", requirement))
        else:
            # Poetry and pip can't move one pin within a range, so the range itself must say it.
            by_flag = project.tool in (Tool.UV, Tool.COMPILER) and not move.address
            in_the_way = (d for d in declared if not by_flag or move.after not in d.specifier)
            edits += [_edit(declaration, move) for declaration in in_the_way]
            upgrades += ["--upgrade-package", requirement] * by_flag
    if project.command and (edits or upgrades):
        commands.append((*project.command, *upgrades))
    if project.tool is Tool.POETRY:  # Pins that move in step must be added at once.
        commands = _joined(commands)
    return Fix(project.folder, tuple(dict.fromkeys(edits)), tuple(commands))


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
    if not held:
        return {}
    ignored = "".join(
        f'\n  - dependency-name: "{name}"\n'
        f'    versions: ["{">=" if clause.operator == "<" else ">"}{clause.version}"]'
        for name, clause in held
    )
    allowed = [{"matchPackageNames": [name], "allowedVersions": str(c)} for name, c in held]
    return {
        "dependabot": ("this project's entry in .github/dependabot.yml", f"ignore:{ignored}"),
        "renovate": ("Renovate's packageRules", ",\n".join(map(json.dumps, allowed))),
    }


def fix_markdown(culprits: Sequence[Culprit], steps: Sequence[str], outcome: str) -> str:
    """fix.md: a comment for the pull request that broke."""
    blocks = []
    for culprit in culprits:
        blocks.append(f"### {culprit.change} breaks this project")
        blocks.append(code(shortened(culprit.failure.error)))
        ways = ways_out(culprit)
        blocks.append("\n".join(f"- {w.sentence} {code(' '.join(w.requirements))}" for w in ways))
    blocks += [outcome, fenced("\n".join(steps))] if steps else []
    for bot, (place, rule) in bot_rules(culprits).items():
        blocks += [f"To keep {bot.title()} from proposing it again, add to {place}:", fenced(rule)]
    return "\n\n".join(blocks) + "\n"
