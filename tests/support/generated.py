"""A stack of any size, shaped like vLLM, LMCache and torch, whose right matrix is known.

Each engine pins one of four generations of `core`. Each addon is compiled for one of them, and
imports a name that only every other engine has.
"""

from support.wheels import shared_object

GENERATIONS = 4
STACK = """
[packages]
engine = "*"
addon = "*"
core = "*"

[[probes]]
name = "smoke"
command = ["python", "-c", "import addon"]
inputs = []
loads = ["addon/*.so"]
imports = ["addon"]
"""
_IMPORT = """
import ctypes, os, core
from engine.api import {name}
ctypes.CDLL(os.path.join(os.path.dirname(core.__file__), "libcore.so"))
ctypes.CDLL(os.path.join(os.path.dirname(__file__), "ops.so"))
"""


def publish(index, rows, columns):
    cores, modules = [], []
    for n in range(GENERATIONS):
        cores.append(shared_object(f"void core_run{n}(void) {{}}", soname="libcore.so"))
        source = f"void core_run{n}(void); void go(void) {{ core_run{n}(); }}"
        modules.append(shared_object(source, link=[cores[n]]))
        index.add("core", f"{n}.0", {"core/__init__.py": "", "core/libcore.so": cores[n]})
    for row in range(rows):
        api = f"old = {row}\n" + "new = 1\n" * (row % 2)
        files = {"engine/__init__.py": "", "engine/api.py": api}
        index.add("engine", f"1.{row}", files, [f"core=={row * GENERATIONS // rows}.0"])
    for column in range(columns):
        files = {
            "addon/__init__.py": _IMPORT.format(name="new" if column % 2 else "old"),
            "addon/ops.so": modules[column * GENERATIONS // columns],
        }
        index.add("addon", f"1.{column}", files, ["core"])


def works(row, column, rows, columns):
    same = row * GENERATIONS // rows == column * GENERATIONS // columns
    return same and row % 2 >= column % 2
