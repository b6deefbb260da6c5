"""What an error says was missing, and which frame asked for it."""

import re
from dataclasses import dataclass, field
from typing import Literal

from knowngood.model.log import Crash, Frame, member_of, module_of, top_module

Kind = Literal[
    "module", "name", "global", "attribute", "abstract", "keyword", "required", "positional"
]
"""A `name` is imported from a module; a `global` is read off one. An `abstract` method is one that
a subclass doesn't write. The last three are calls."""

_CALLEE = r"(?:[\w<>]+\.)*?(?:(?P<holder>\w+)\.)?(?P<function>\w+)\(\)"
_FORMS: tuple[tuple[Kind, str], ...] = (
    ("module", r"No module named '(?P<name>[\w.]+)'(?:; '(?P<flat>\w+)' is not a package)?"),
    ("name", r"cannot import name '(?P<name>\w+)' from '(?P<holder>[\w.]+)'(?: \((?P<path>.*))?"),
    (
        "global",
        r"^[Mm]odule [`']?(?P<holder>[\w.]+)[`']? has no attribute [`']?(?P<name>\w+)"
        r"(?:' \(consider renaming '(?P<path>[^']*))?",
    ),
    (
        "attribute",
        r"^'(?:[\w.]+\.)?(?P<holder>\w+)' object is not (?P<name>iterable|subscriptable)",
    ),
    ("abstract", r"abstract class (?P<holder>\w+) with.* abstract methods? '?(?P<name>\w+)"),
    (
        "attribute",
        r"""^(?:type object )?['"]?(?:[\w.]+\.)?(?P<holder>\w+)['"]? (?:object )?has no """
        r"""(?:attribute|field) ['"]?(?P<name>\w+)""",
    ),
    ("keyword", rf"^{_CALLEE} got an unexpected keyword argument '(?P<name>\w+)'"),
    ("required", rf"^{_CALLEE} missing \d+ required [\w-]+ arguments?: '(?P<name>\w+)'"),
    ("positional", rf"^{_CALLEE} takes [\w ]+? positional arguments? but (?P<name>\d{{1,3}}) "),
)
_BUILT_IN = re.compile(
    r"NoneType|str|bytes|int|float|bool|list|tuple|dict|set|frozenset|function|method|module|type"
    r"|object|generator|coroutine|builtin_function_or_method|Namespace|SimpleNamespace|\w*Mock"
)
_GOES_ON = (":", " argument")
_PROTOCOLS = {"iterable": "__iter__", "subscriptable": "__getitem__"}
_MANGLED = re.compile(r"_([A-Za-z]\w*?)(__\w+)(?<!__)")
_MACHINERY = re.compile(r"__getattr(?:ibute)?__|__setattr__|import_module|find_spec|exec_module")
_OF_THE_CODE = re.compile(r"(?:Type|Attribute|Import|Value|Key|Assertion|NotImplemented)Error$")
"""Other kinds are more often about the machine or its settings."""
_FORWARDS = re.compile(r"\*args, \*\*kw")


@dataclass(frozen=True, slots=True)
class Need:
    kind: Kind
    name: str
    """For a `positional` call, how many arguments were given."""
    holder: str = ""
    """The module, or the bare name of the class."""
    function: str = ""
    path: str = ""
    """Where the error says that the module is."""
    flat: str = field(default="", repr=False)
    """The top-level module, where the error says that it is one file and not a package."""

    @property
    def module(self) -> str:
        """Empty where the error doesn't name one."""
        if self.kind == "module":
            return self.name
        return self.holder if self.kind in ("name", "global") else ""

    @property
    def mangled(self) -> bool:
        return self.source_name != self.name

    @property
    def private(self) -> bool:
        parts = f"{self.module}.{self.function or self.name}".split(".")
        return any(part.startswith("_") and not part.endswith("__") for part in parts)

    @property
    def dotted(self) -> str:
        """The name, after its module if the error names one."""
        return self.name if self.kind == "module" else f"{self.module}.{self.name}".lstrip(".")

    @property
    def source_name(self) -> str:
        """The name as source code spells it: `__update` for `_Cache__update`."""
        mangled = _MANGLED.fullmatch(self.name)
        return mangled[2] if mangled and self.kind == "attribute" else self.name

    @property
    def word(self) -> str:
        """The word that the failing line of source most likely contains."""
        if self.function:
            return self.holder if self.function in ("__init__", "__new__") else self.function
        return self.name.rpartition(".")[2]

    @property
    def shown(self) -> str:
        callee = f"{self.holder}.{self.function}()".lstrip(".")
        match self.kind:
            case "module":
                return f"the module {self.name}"
            case "abstract":
                return f"{self.holder} without the method {self.name}"
            case "keyword":
                return f"{callee} with the argument {self.name}"
            case "required":
                return f"{callee} without the argument {self.name}"
            case "positional":
                return f"{callee} with {self.name} positional arguments"
        return f"{self.holder}.{self.source_name}"


def need_of(crash: Crash) -> Need | None:
    # A paste may wrap the message, and a wrapper may put the real one on the next line.
    message = f"{crash.message} {crash.more}" if crash.message.endswith(_GOES_ON) else crash.message
    for kind, form in _FORMS:
        if found := re.search(form, message):
            parts = {key: value or "" for key, value in found.groupdict().items()}
            if kind == "attribute" and (mangled := _MANGLED.fullmatch(parts["name"])):
                parts["holder"] = mangled[1]
            if kind == "attribute" and " is not " in found[0]:
                parts["name"] = _PROTOCOLS[parts["name"]]
            if kind == "name":
                parts["holder"] = _behind_alias(parts["holder"], parts["path"])
            need = Need(kind, **parts)
            if not need.module and _BUILT_IN.fullmatch(need.holder):
                return None
            return _with_class(need, crash)
    return _from_module_getattr(crash)


def _behind_alias(module: str, path: str) -> str:
    """A package may offer another's module under its own name. The file shows whose it is."""
    real = module_of(member_of(path) or "")
    return real if real and module.endswith(f".{real}") else module


def _from_module_getattr(crash: Crash) -> Need | None:
    """A module's `__getattr__` can raise any message. The importing line shows the name."""
    if not re.search(r"(?:Import|Attribute)Error$", crash.kind):
        return None
    words = set(re.findall(r"\w+", crash.message))
    for depth, frame in enumerate(crash.frames[::-1][:3]):
        if depth and (found := re.fullmatch(r"from (\w[\w.]*) import (.+)", frame.source)):
            names = (name for name in re.findall(r"\w+", found[2]) if name in words - {"as"})
            return next((Need("name", name, found[1]) for name in names), None)
        if frame.function == "<module>" and not depth:
            break
        below = crash.frames[-depth] if depth else None
        if below and below.function == "__getattr__" and below.source.startswith("raise"):
            module = (below.member or "").removesuffix("/__init__.py")
            names = (name for name in re.findall(r"\.(\w+)", frame.source) if name in words)
            if module and not module.endswith(".py"):
                return next(
                    (Need("global", name, module.replace("/", ".")) for name in names), None
                )
        if frame.function == "<module>":
            break
    return None


def _with_class(need: Need, crash: Crash) -> Need:
    """Before Python 3.10 an error names `__init__()` alone, and only the call shows its class."""
    if need.function == "__init__" and not need.holder and crash.frames:
        called = re.findall(r"\b([A-Z]\w+)\(", crash.frames[-1].source)
        return Need(need.kind, need.name, called[0] if called else "", need.function)
    return need


def caller_of(crash: Crash) -> Frame | None:
    """The last frame of code that someone wrote: not Python's own, nor an attribute hook."""
    return next(reversed(_written_frames(crash) or _typed_in(crash)), None)


def importer_of(crash: Crash) -> Frame | None:
    """The installed module whose import made the call that another package's code refused.

    No argument of the application's reaches what a module calls as it is imported.
    """
    importing = next((f for f in reversed(crash.frames) if f.function == "<module>"), None)
    if not (_OF_THE_CODE.search(crash.kind) and importing and importing.member):
        return None
    raising = crash.frames[-1].member
    return importing if raising and top_module(raising) != top_module(importing.member) else None


def _written_frames(crash: Crash) -> list[Frame]:
    return [f for f in crash.frames if not f.standard and not _MACHINERY.fullmatch(f.function)]


def _typed_in(crash: Crash) -> list[Frame]:
    """The outermost frame, if it is the code of `python -c` or of standard input."""
    return [frame for frame in crash.frames[:1] if frame.path in ("<string>", "<stdin>")]


def asker(crash: Crash, need: Need) -> Frame | None:
    """The frame that had the need, rather than one that passed it on."""
    frames = _written_frames(crash)
    while len(frames) > 1 and _passes_on(frames[-1], need):
        frames.pop()
    return frames[-1] if frames else None


def _passes_on(frame: Frame, need: Need) -> bool:
    if need.function:
        return _FORWARDS.search(frame.source) is not None and "super(" not in frame.source
    return frame.source.startswith("raise ") or "import_module(" in frame.source
