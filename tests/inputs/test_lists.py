"""Package lists: each format, each way of saving it, and random damage."""

import codecs
import json
import re

import pytest

from knowngood.inputs.lists import parse_list, read_list
from knowngood.inputs.text import MAX_BYTES, decode
from knowngood.model.errors import BadInput
from support.damage import damaged

PINS = {"left-pad": "1.2.0", "numpy": "2.1.3", "torch": "2.9.0+cu129"}
TARGET = {"python_version": "3.12", "python_full_version": "3.12.1", "sys_platform": "linux"}

FREEZE = "Left_Pad==1.2.0\nnumpy==2.1.3\ntorch==2.9.0+cu129\n"
LINES = {
    "freeze": FREEZE,
    "compiled": """\
# This file was made by a compiler.
colorama==0.4.6 ; sys_platform == 'win32' \\
    --hash=sha256:aa
left-pad[fast]==1.2.0 \\
    --hash=sha256:bb \\
    --hash=sha256:cc
    # via app
numpy==1.26.4 ; python_version < "3.10"
numpy==2.1.3 ; python_version >= "3.10"  # why
torch @ https://wheels.test/torch-2.9.0%2Bcu129-cp312-cp312-linux_x86_64.whl
""",
    "pip list": """\
Package  Version     Editable project location
-------- ----------- -------------------------
Left_Pad 1.2.0       /src/left pad
numpy    2.1.3
torch    2.9.0+cu129

[notice] A new release of pip is available: 24.0 -> 25.1
""",
    "headless": "Left_Pad 1.2.0\nnumpy    2.1.3\ntorch    2.9.0+cu129\n",
    "markdown": "| Package | Version |\n|---|---|\n| left-pad | 1.2.0 |\n| numpy | 2.1.3 |\n"
    "| torch | 2.9.0+cu129 |\n",
    "csv": 'Package;Version\n"left-pad";"1.2.0"\nnumpy;2.1.3\ntorch;2.9.0+cu129\n',
    "conda list": """\
# packages in environment at /opt/env:
# Name       Version      Build           Channel
_libgcc_mutex 0.1         main
left-pad     1.2.0        pypi_0          pypi
numpy        2.1.3        py312h58c1407_0 conda-forge
openssl      3.0.15       h5eee18b_0
python       3.12.7       h5148396_0
torch        2.9.0+cu129  pypi_0          pypi
""",
    "mamba list": """\
List of packages in environment: "/opt/env"

  Name      Version      Build            Channel
──────────────────────────────────────────────────
  left-pad  1.2.0        pyhd8ed1ab_0     conda-forge
  libfoo    1.0          0                conda-forge
  numpy     2.1.3        py312h58c1407_0  conda-forge
  torch     2.9.0+cu129  pypi_0           pypi
""",
    "conda explicit": """\
@EXPLICIT
https://channel.test/noarch/left-pad-1.2.0-pyhd8ed1ab_0.tar.bz2
https://channel.test/linux-64/numpy-2.1.3-py312h58c1407_0.conda#d904c7
https://channel.test/linux-64/openssl-3.0.15-h5eee18b_0.conda
https://channel.test/linux-64/pytorch-2.9.0+cu129-py3.12_cuda12.9_0.conda
""",
    "conda env export": """\
name: work
channels:
  - conda-forge
dependencies:
  - numpy=2.1.3=py312h58c1407_0
  - python=3.12.7=h5148396_0
  - pip:
      - left-pad==1.2.0
      - torch==2.9.0+cu129
prefix: /opt/env
""",
    "collect_env": """\
Collecting environment information...
GCC version                  : (Ubuntu 11.4.0) 11.4.0
Python version               : 3.12.7 (main) [GCC 11.4.0] (64-bit runtime)
[pip3] numpy==2.1.3
[pip3] torch==2.9.0+cu129
[conda] numpy  1.26.0  pypi_0  pypi
ROCM Version                 : Could not collect
Left-Pad Version             : 1.2.0
""",
}
DOCUMENTS = {
    "pip json": json.dumps([{"name": n, "version": v} for n, v in PINS.items()], indent=1),
    "pip inspect": json.dumps(
        {"installed": [{"metadata": {"name": n, "version": v}} for n, v in PINS.items()]}
    ),
    "mamba json": json.dumps(
        {"packages": [{"name": n, "version": v, "build_string": "py_0"} for n, v in PINS.items()]}
    ),
    "result": json.dumps({"schema": 1, "pins": PINS}),
    "pipenv": json.dumps(
        {"_meta": {}, "default": {n: {"version": f"=={v}"} for n, v in PINS.items()}}
    ),
    "uv": """\
version = 1
requires-python = ">=3.9"

[[package]]
name = "app"
version = "0.1"
source = { virtual = "." }
dependencies = [
    { name = "colorama", marker = "sys_platform == 'win32'" },
    { name = "numpy", version = "1.26.4", marker = "python_full_version < '3.10'" },
    { name = "numpy", version = "2.1.3", marker = "python_full_version >= '3.10'" },
    { name = "torch", extra = ["pad"] },
]

[[package]]
name = "colorama"
version = "0.4.6"
source = { registry = "https://index.test/simple" }

[[package]]
name = "left-pad"
version = "1.2.0"
source = { registry = "https://index.test/simple" }

[[package]]
name = "numpy"
version = "1.26.4"
source = { registry = "https://index.test/simple" }

[[package]]
name = "numpy"
version = "2.1.3"
source = { registry = "https://index.test/simple" }

[[package]]
name = "torch"
version = "2.9.0+cu129"
source = { registry = "https://index.test/simple" }

[package.optional-dependencies]
pad = [{ name = "left-pad" }]
""",
    "poetry 1": """\
[[package]]
name = "colorama"
version = "0.4.6"

[[package]]
name = "left-pad"
version = "1.2.0"

[package.dependencies]
colorama = {version = "*", markers = "sys_platform == \\"win32\\""}

[[package]]
name = "numpy"
version = "2.1.3"

[[package]]
name = "torch"
version = "2.9.0+cu129"

[metadata]
python-versions = "^3.9"
""",
    "poetry 2": """\
[[package]]
name = "left-pad"
version = "1.2.0"
groups = ["dev"]

[[package]]
name = "numpy"
version = "1.26.4"
groups = ["main"]
markers = "python_version < \\"3.10\\""

[[package]]
name = "numpy"
version = "2.1.3"
groups = ["main"]
markers = {main = "python_version >= \\"3.10\\""}

[[package]]
name = "torch"
version = "2.9.0+cu129"
groups = ["main"]

[metadata]
lock-version = "2.1"
""",
    "pylock": """\
lock-version = "1.0"
created-by = "tests"

[[packages]]
name = "colorama"
version = "0.4.6"
marker = "sys_platform == 'win32'"

[[packages]]
name = "left-pad"
version = "1.2.0"

[[packages]]
name = "numpy"
version = "2.1.3"

[[packages]]
name = "torch"
archive = { url = "https://wheels.test/torch-2.9.0+cu129-py3-none-any.whl" }
""",
}
FORMATS = LINES | DOCUMENTS

SAVED = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-le"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "doubled cr": lambda text: text.replace("\n", "\r\r\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "web spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "colours": lambda text: re.sub(r"(?m)^.+$", "\x1b[1m\\g<0>\x1b[0m", text).encode(),
    "indented": lambda text: re.sub("(?m)^", "    ", text).encode(),
    "chatter": lambda text: (
        b"Voil\xe0, on Ubuntu 22.04:\n\n```text\n%b\n```\nAny ideas?\n" % text.encode()
    ),
}


def parse(text):
    return parse_list(text, "list", TARGET)


def versions(found):
    return {pin.name: pin.version and str(pin.version) for pin in found.pins}


@pytest.mark.parametrize("form", FORMATS)
def test_same_pins_however_it_was_saved(form, tmp_path):
    for way, save in SAVED.items():
        (tmp_path / "list").write_bytes(save(FORMATS[form]))
        assert versions(read_list(tmp_path / "list", TARGET)) == PINS, way


@pytest.mark.parametrize("form", LINES)
@pytest.mark.parametrize("margin", ["> ", "2025-04-14T09:30:00.123Z ", "#7 1.204 "])
def test_margins_of_mails_and_build_logs(form, margin):
    assert versions(parse(re.sub("(?m)^", margin, LINES[form]))) == PINS


def test_what_a_list_says_of_itself():
    assert (parse(FREEZE).python, parse(FREEZE).partial, parse(FREEZE).notes) == (None, False, ())
    collected = parse(LINES["collect_env"])
    assert (collected.python, collected.partial) == ("3.12", True)
    assert parse(FREEZE + "...\n").partial
    assert parse(LINES["conda list"]).python == "3.12"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (LINES["compiled"], "colorama"),
        (DOCUMENTS["uv"], "colorama"),
        (DOCUMENTS["poetry 1"], "colorama"),
        (LINES["conda list"], "openssl"),
        (LINES["conda list"], "stands in: numpy"),
        (FREEZE + "-e ./gone\n", "no name: ./gone"),
        ("--extra-index-url https://ann:pw@x.test/s\n" + FREEZE, "https://x.test/s"),
        (LINES["pip list"] + "~orch 2.1.0\n", "~orch"),
    ],
)
def test_nothing_is_left_out_in_silence(text, named):
    assert any(named in note for note in parse(text).notes)


def test_private_and_editable_pins_keep_their_place_but_no_credentials():
    found = parse(
        "# Editable install with no version control (app==0.1)\n-e /src/app\n"
        "-e git+https://ann:pw@x.test/tool.git@abc#egg=tool\n"
        "inner @ git+https://ann:pw@x.test/inner.git@abc\n"
    )
    assert [(p.name, p.version and str(p.version), p.location, p.editable) for p in found.pins] == [
        ("app", "0.1", "/src/app", True),
        ("tool", None, "git+https://x.test/tool.git@abc#egg=tool", True),
        ("inner", None, "git+https://x.test/inner.git@abc", False),
    ]
    assert parse(LINES["pip list"]).pins[0].location == "/src/left pad"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("six>=1.0", "a range"),
        ("six==1.*", "a range"),
        ("six", "no version"),
        ("six=1.0", "can't be read"),
        ("six==one", "can't be read"),
        ("A==2", "1 on line 1"),
        ("-r more.txt", "another file"),
        ("six==1 ; nonsense == '1'", "marker"),
    ],
)
def test_a_bad_line_is_named(line, cause):
    with pytest.raises(BadInput, match=rf"list, line 2: .*{cause}"):
        parse(f"a==1\n{line}\nz==1\n")


def test_a_lock_that_was_cut_short():
    with pytest.raises(BadInput, match="requires torch"):
        parse(DOCUMENTS["uv"].rpartition("[[package]]")[0])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no pins"),
        (b"\x1f\x8b\x08", "not a text file"),
        (FREEZE.encode() + "six==1\n".encode("utf-16"), "line 4"),
        (FREEZE.encode("utf-16") + b"six==1.0\n", "line 4"),
    ],
)
def test_not_a_list(data, cause):
    with pytest.raises(BadInput, match=cause):
        parse(decode(data, "list"))


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(MAX_BYTES * 1000)
    with pytest.raises(BadInput, match="larger than 16 MiB"):
        read_list(tmp_path / "huge")


@pytest.mark.parametrize("form", FORMATS)
def test_damage_gives_pins_or_names_its_line(form):
    for data in damaged(FORMATS[form].encode()):
        try:
            assert parse(decode(data, "list")).pins
        except BadInput as error:
            assert re.search(r"line \d|holds no pins", error.cause), data


@pytest.mark.parametrize("form", ["freeze", "pip list", "headless", "conda list"])
def test_one_wrong_character_loses_no_pin_in_silence(form):
    text = LINES[form]
    start = text.index("numpy")
    for place in range(start, text.index("2.1.3") + 5):
        for character in ("", *"x7 =-.,;:'\"()<é\t"):
            changed = text[:place] + character + text[place + 1 :]
            try:
                found = parse(changed)
            except BadInput as error:
                assert re.search(r"line \d", error.cause), changed
            else:
                assert len(found.pins) == 3 or found.notes != parse(text).notes, changed


def test_a_lock_names_a_local_wheel_from_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (pin,) = parse_list("a @ file://${PWD}/a-1.0-py3-none-any.whl\n", "lock").pins
    assert f"{tmp_path.as_uri()}/a-1.0-py3-none-any.whl" in repr(pin)
