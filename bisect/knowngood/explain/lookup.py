"""Whether a wheel has the module, name, attribute or argument that an error asks for."""

import re
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import islice

from knowngood.failures.needs import Need
from knowngood.model.log import module_of
from knowngood.wheels.outline import Class, Outline, Signature
from knowngood.wheels.sdist import Sdist
from knowngood.wheels.wheel import Wheel

_MOST_SOURCE_BYTES = 30 << 20
_MOST_BINARY_BYTES = 4 << 20
_MOST_HOPS = 12
_MOST_STARS = 40
_MOST_HOMES = 20
_DEFINITION = re.compile(rb"\n(?:(?:    )?class (\w+)|(    )?(?:async )?def (\w+))")
_TESTS = re.compile(r"(?:^|/)(?:tests?|testing|_?vendor(?:ed)?)/")


class Answer(StrEnum):
    YES = "yes"
    GUARDED = "guarded"
    """It is there, under a condition that we can't judge."""
    HINTED = "hinted"
    """A module that makes names up on demand mentions this one."""
    NO = "no"
    UNKNOWN = "unknown"


def meets(wheel: Wheel, need: Need, places: tuple[str, ...] = ()) -> Answer:
    """`places` are the dotted paths where the need's class or function may be."""
    if need.module and isinstance(wheel, Sdist) and not wheel.files_of(need.module):
        return Answer.UNKNOWN  # Its build may add the module.
    return Answer(wheel.fact(f"meets-2 {need} {places}", lambda: _meets(wheel, need, places)))


def follow(wheel: Wheel, path: str, hops: int = _MOST_HOPS) -> tuple[Outline, str] | None:
    """The outline that defines the class or function behind a dotted path, and its name."""
    module, _, name = path.rpartition(".")
    files = _python_files(wheel, module) if module and hops else []
    found = wheel.outline(files[0]) if any(_may_bind(wheel, f, name) for f in files) else None
    if found is None:
        return None
    if name in found["classes"] or name in found["functions"]:
        return found, name
    if name in found["names"]:
        return follow(wheel, found["names"][name], hops - 1)
    stars = found["stars"] if len(found["stars"]) <= _MOST_STARS else []
    return next(filter(None, (follow(wheel, f"{s}.{name}", min(hops - 1, 2)) for s in stars)), None)


def foreign_bases(wheel: Wheel, path: str) -> list[str]:
    """The dotted paths of a class's bases that other distributions hold."""
    bases = (base for found in _with_bases(wheel, follow(wheel, path)) for base in found["bases"])
    return [base for base in bases if not wheel.depth(base)]


def definitions(wheel: Wheel, name: str) -> list[str]:
    """The modules that define a class or function of this name, or with a dot before the name,
    a method. It reads all the source."""

    def scan() -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path, source in sorted(all_source(wheel).items()):
            module = module_of(path)
            for named, inside, function in dict.fromkeys(_DEFINITION.findall(b"\n" + source)):
                modules = found.setdefault("." * bool(inside) + (named or function).decode(), [])
                if len(modules) < _MOST_HOMES:
                    modules.append(module)
        return found

    return wheel.fact(
        f"definitions of {name}", lambda: wheel.fact("definitions-2", scan).get(name, [])
    )


def found_in(wheel: Wheel, words: Sequence[str], form: str = "{}") -> list[str]:
    """Those that stand in its source. `form` is a pattern for one line, with {} for the word."""

    def search() -> list[str]:
        sources = all_source(wheel).values()
        return [word for word in words if any(_stands_in(s, word, form) for s in sources)]

    return wheel.fact(f"words {list(words)} {form}", search) if words else []


def _stands_in(source: bytes, word: str, form: str) -> bool:
    if (plain := word.encode()) not in source:
        return False
    pattern = re.compile(form.replace("{}", re.escape(word)).encode())
    return any(pattern.search(line) for line in source.split(b"\n") if plain in line)


def all_source(wheel: Wheel) -> dict[str, bytes]:
    """Its Python files, without tests. Nothing where that is too much to read."""
    paths = [path for path in wheel.paths if path.endswith(".py") and not _TESTS.search(path)]
    small = sum(wheel.entry(path).packed for path in paths) <= _MOST_SOURCE_BYTES
    return wheel.read_many(paths) if small else {}


def text_wherever_moved(wheel: Wheel, path: str) -> list[str]:
    """The text of a file, or of those that it may have been moved or split into."""

    def look() -> list[str]:
        folder, name = path.removesuffix(".py") + "/", path.rpartition("/")[2].lstrip("_")
        names = (f"/{name}", f"/_{name}") if name != "init__.py" else ()
        moved = (p for p in wheel.paths if p.startswith(folder) or p.endswith(names))
        return [path] if path in wheel.paths else [p for p in moved if p.endswith(".py")][:8]

    return [wheel.text(found) or "" for found in wheel.fact(f"moved {path}", look)]


def _meets(wheel: Wheel, need: Need, places: tuple[str, ...]) -> Answer:
    if need.kind == "module":
        return _has_module(wheel, need.name)
    if need.module:
        answer = _has_global(wheel, need.holder, need.name, set())
        if answer not in (Answer.YES, Answer.GUARDED) and wheel.files_of(need.dotted):
            # As an attribute, a submodule is there only once something has imported it.
            if need.kind == "name":
                return Answer.YES
            return Answer.GUARDED if _imports(wheel, need.holder, need.dotted) else Answer.HINTED
        return answer
    found = next(filter(None, (follow(wheel, place) for place in places)), None)
    if found is None:
        return Answer.UNKNOWN
    if not (classes := list(_with_bases(wheel, found))):
        return _accepts(found[0]["functions"][found[1]], need)
    having = next((one for one in classes if need.name in one["attributes"]), None)
    if need.kind == "attribute":
        return _yes_if(having is not None)
    if need.kind == "abstract":
        return _yes_if(having is None or need.name not in having["abstract"])
    signature = _method(classes, need.function)
    return _accepts(signature, need) if signature else Answer.UNKNOWN


def _imports(wheel: Wheel, package: str, submodule: str) -> bool:
    """Whether importing a package may import this submodule, by way of its other modules."""
    modules = [package]
    for module in islice(modules, _MOST_STARS):
        found = wheel.outline(file_of(wheel, module, ".py") or "")
        if found is None:
            continue
        always = (f"{parent}.{name}" for parent, name in found["unconditional"])
        for path in (*found["names"].values(), *found["stars"], *always):
            if f"{path}.".startswith(f"{submodule}."):
                return True
            own = ".".join(path.split(".")[: package.count(".") + 2]).rstrip(".")
            if own.startswith(f"{package}.") and own not in modules:
                modules.append(own)
    return False


def _has_module(wheel: Wheel, module: str) -> Answer:
    if any(not path.endswith(".pyi") for path in wheel.files_of(module)):
        return Answer.YES
    # A package may put a module of another name into sys.modules, as six.moves is.
    parent, _, name = module.rpartition(".")
    sources = [wheel.text(path) or "" for path in wheel.files_of(parent) if path.endswith(".py")]
    hooks = [text for text in sources if "sys.modules" in text or "meta_path" in text]
    quoted = re.compile(rf"""["'.]{re.escape(name)}["']""")
    return Answer.HINTED if any(map(quoted.search, hooks)) else Answer.NO


def _has_global(wheel: Wheel, module: str, name: str, seen: set[str]) -> Answer:
    seen.add(module)
    source, stub_file = file_of(wheel, module, ".py"), file_of(wheel, module, ".pyi")
    stub = wheel.outline(stub_file) if stub_file else None
    in_stub = stub is not None and name in stub["names"]
    if source is None:
        if stub or (binary := file_of(wheel, module, ".so")) is None:
            return _yes_if(in_stub)
        if wheel.entry(binary).packed > _MOST_BINARY_BYTES:
            return Answer.UNKNOWN
        return Answer.HINTED if name.encode() + b"\0" in wheel.read(binary) else Answer.NO
    if not in_stub and not _may_bind(wheel, source, name):
        return Answer.NO
    if (found := wheel.outline(source)) is None:
        return Answer.UNKNOWN
    if name in found["names"]:
        return Answer.GUARDED if name in found["guarded"] else Answer.YES
    stars, text = found["stars"], wheel.text(source) or ""
    if in_stub and (stars or found["dynamic"]):
        return Answer.GUARDED
    if len(stars) > _MOST_STARS:  # Too many to follow each.
        if f'"{name}"' in text:
            return Answer.HINTED
        homes = tuple(f"{star}." for star in stars)
        under = any(f"{home}.".startswith(homes) for home in definitions(wheel, name))
        return Answer.GUARDED if under else Answer.UNKNOWN
    answers = [_exports(wheel, star, name, seen) for star in stars if star not in seen]
    if found["dynamic"] and re.search(rf"""["']{name}["']""", text):
        answers.append(Answer.HINTED)
    order = (Answer.YES, Answer.GUARDED, Answer.HINTED, Answer.UNKNOWN)
    return next((answer for answer in order if answer in answers), Answer.NO)


def _exports(wheel: Wheel, module: str, name: str, seen: set[str]) -> Answer:
    """Whether `from module import *` gives the name."""
    if not wheel.depth(module) or len(seen) > 150:
        return Answer.UNKNOWN
    for path in _python_files(wheel, module)[:1]:
        if (found := wheel.outline(path)) and found["exports"] is not None:
            if name in found["exports"]:
                return Answer.YES
            if "__all__." not in (wheel.text(path) or ""):
                return Answer.NO
    return Answer.NO if name.startswith("_") else _has_global(wheel, module, name, seen)


def file_of(wheel: Wheel, module: str, suffix: str) -> str | None:
    return next((path for path in wheel.files_of(module) if path.endswith(suffix)), None)


def _python_files(wheel: Wheel, module: str) -> list[str]:
    """Its source, then its stub."""
    return sorted(path for path in wheel.files_of(module) if path.endswith((".py", ".pyi")))


def _may_bind(wheel: Wheel, path: str, name: str) -> bool:
    """Much cheaper than parsing it."""
    text = wheel.text(path) or ""
    return name in text or "import *" in text


def _with_bases(wheel: Wheel, start: tuple[Outline, str] | None) -> Iterator[Class]:
    """A class that `follow` found, and its bases as far as this wheel has them."""
    pending, seen = [start], set[str]()
    for outline, name in filter(None, pending):
        if found := outline["classes"].get(name):
            yield found
            pending += [follow(wheel, base) for base in found["bases"] if base not in seen]
            seen.update(found["bases"])


def _yes_if(found: bool) -> Answer:
    return Answer.YES if found else Answer.NO


def _method(classes: list[Class], name: str) -> Signature | None:
    fields = {key: required for one in classes[::-1] for key, required in one["fields"].items()}
    written = next((one["methods"][name] for one in classes if name in one["methods"]), None)
    if written or not fields or name not in ("__init__", "__new__"):
        return written
    return Signature(  # That of a dataclass or a named tuple.
        positional=["self", *fields],
        keywords=list(fields),
        required=[field for field, required in fields.items() if required],
        more_positional=False,
        more_keywords=False,
    )


def _accepts(signature: Signature, need: Need) -> Answer:
    if need.kind == "required":
        return _yes_if(need.name not in signature["required"])
    if need.kind == "positional":
        room = len(signature["positional"]) >= int(need.name)
        return _yes_if(room or signature["more_positional"])
    if need.name in signature["keywords"]:
        return Answer.YES
    return Answer.HINTED if signature["more_keywords"] else Answer.NO
