"""Every verdict here is held against a real import of the same wheels."""

import random

import pytest

from support.screens import Shop

WANTS = "from lib.api import thing\n"
REGISTER = "import sys, types\nm = types.ModuleType('x'); m.thing = 1\n"


def shop_of(folder, app, lib):
    shop = Shop(folder, imports=["app.main"])
    app = app if isinstance(app, dict) else {"app/main.py": app}
    lib = lib if isinstance(lib, dict) else {"lib/api.py": lib}
    shop.add("app", "1", {"app/__init__.py": "", **app})
    shop.add("lib", "1", {"lib/__init__.py": "", **lib})
    return shop


REFUTED = {
    "a name": (WANTS, "other = 1", "lib 1 has no thing in lib.api, which app.main of app 1"),
    "a module": ("import lib.gone", "", "lib 1 has no module lib.gone"),
    "the probe's own module": ({}, "", "app 1 has no module app.main, which a probe imports"),
    "through a relative import": (
        {"app/main.py": "from . import helper", "app/helper.py": WANTS},
        "",
        "which app.helper of app 1 imports",
    ),
    "in a parent package": ({"app/__init__.py": WANTS, "app/main.py": ""}, "", "which app of"),
    "behind a re-export": (
        WANTS,
        {"lib/api.py": "from .inner import old as thing", "lib/inner.py": ""},
        "no old in lib.inner, which app.main of app 1 imports by way of lib.api",
    ),
    "only in a string": (WANTS, '"""\nthing = 1\n"""\n# thing = 2', "no thing"),
    "only in a function": (WANTS, "def f():\n    thing = 1\n", "no thing"),
    "only a method": (WANTS, "class C:\n    def thing(self): pass\n", "no thing"),
}
SILENT = {
    "try": ("try:\n    " + WANTS + "except ImportError:\n    pass", ""),
    "if": ("if False:\n    " + WANTS, ""),
    "function": ("def f():\n    " + WANTS, ""),
    "suppress": ("import contextlib\nwith contextlib.suppress(Exception):\n    " + WANTS, ""),
    "__getattr__": (WANTS, "def __getattr__(name): return 1"),
    "star": (WANTS, {"lib/api.py": "from .inner import *", "lib/inner.py": "thing = 1"}),
    "submodule": (WANTS, {"lib/api/__init__.py": "", "lib/api/thing.py": ""}),
    "namespace folder": (WANTS, {"lib/api/thing/x.py": ""}),
    "globals": (WANTS, "globals()['th' + 'ing'] = 1"),
    "globals updated": (WANTS, "globals().update(thing=1)"),
    "global": (WANTS, "def f():\n    global thing\n    thing = 1\nf()"),
    "exec": (WANTS, "exec('thing = 1')"),
    "walrus": (WANTS, "(thing := 1)"),
    "loop": (WANTS, "for _, thing in [(1, 2)]: pass"),
    "continued line": (WANTS, "x = \\\nthing = 1"),
    "decorated": (WANTS, "@(lambda f: f)\nasync def thing(\n): pass"),
    "replaced module": (WANTS, REGISTER + "sys.modules[__name__] = m"),
    "registered by the package": (
        WANTS,
        {"lib/__init__.py": REGISTER + "sys.modules['lib.api'] = m"},
    ),
    "registered by the importer": (REGISTER + "sys.modules['lib.api'] = m\n" + WANTS, {}),
    "patched by the importer": ("import lib.api\nlib.api.thing = 1\n" + WANTS, ""),
    "patched by a helper": (
        {
            "app/main.py": "from .compat import patch\npatch()\n" + WANTS,
            "app/compat.py": "def patch():\n    import lib.api as a\n    setattr(a, 'thing', 1)",
        },
        "",
    ),
    "patched by the package": (
        WANTS,
        {"lib/__init__.py": "from . import api\napi.thing = 1", "lib/api.py": ""},
    ),
    "__path__": (
        WANTS,
        {"lib/__init__.py": "__path__.append(__path__[0] + '/v2')", "lib/v2/api.py": "thing = 1"},
    ),
    ".pth": (WANTS, {"lib/api.py": "", "lib.pth": "import lib.api; lib.api.thing = 1\n"}),
    "vendored": (
        {
            "app/main.py": "import sys\nsys.path.insert(0, __file__[:-7] + 'vendor')\n" + WANTS,
            "app/vendor/lib/__init__.py": "",
            "app/vendor/lib/api.py": "thing = 1",
        },
        "",
    ),
}


@pytest.mark.parametrize("case", REFUTED)
def test_refutes(tmp_path, case):
    app, lib, reason = REFUTED[case]
    shop = shop_of(tmp_path, app, lib)
    why = shop.refute(app="1", lib="1")
    assert reason in why.reason
    assert (why.evidence, why.rebuild) == ("static", None)
    assert "Error" in shop.run("import app.main", app="1", lib="1")


@pytest.mark.parametrize("case", SILENT)
def test_stays_silent_where_the_import_works(tmp_path, case):
    shop = shop_of(tmp_path, *SILENT[case])
    assert shop.run("import app.main", app="1", lib="1") == ""
    assert shop.refute(app="1", lib="1") is None


def test_follows_a_re_export_into_a_forced_dependency(tmp_path):
    shop = Shop(tmp_path, imports=["app"])
    shop.add("app", "1", {"app/__init__.py": "from lib import thing"})
    shop.add("base", "1", {"base/__init__.py": ""})
    shop.add("base", "2", {"base/__init__.py": "thing = 1"})
    for version, asked in ("1", "base==1"), ("2", "base==2"), ("3", "base"):
        shop.add("lib", version, {"lib/__init__.py": "from base import thing"}, [asked])
    assert "base 1 has no thing" in shop.refute(app="1", lib="1").reason
    assert shop.refute(app="1", lib="2") is None
    assert shop.refute(app="1", lib="3") is None
    assert shop.refute(app="1") is None


def test_a_dependency_may_install_into_the_package(tmp_path):
    shop = shop_of(tmp_path, WANTS, {})
    shop.add("lib", "2", {"lib/__init__.py": ""}, ["lib-extras"])
    shop.add("lib-extras", "1", {"lib/api.py": "thing = 1"})
    assert shop.refute(app="1", lib="1")
    assert shop.refute(app="1", lib="2") is None


def test_generated_packages_are_never_wrongly_refuted(tmp_path):
    chance, names = random.Random(5), ["a", "b", "c"]
    offers = [
        *["{n} = 1", "def {n}(): pass", "class {n}:\n    x = 1", "import os as {n}", "", ""],
        *["from .{m} import {n}", "from lib.{m} import {o} as {n}", "from .{m} import *"],
        *[
            "if True:\n    {n} = 1",
            "try:\n    from .{m} import {n}\nexcept Exception:\n    {n} = 0",
        ],
        *["s = '''\n{n} = 1\n'''", "def f():\n    {n} = 1", "{n}, {o} = 1, 2", "from . import {m}"],
    ]
    asks = [
        *["from lib.{m} import {n}", "import lib.{m}", "from lib import {m}", "from . import aid"],
        *["try:\n    from lib.{m} import {n}\nexcept Exception:\n    pass"],
        *["import lib.{m}\nlib.{m}.{n} = 1", "def g():\n    import lib.gone"],
    ]

    def text(forms, lines):
        words = (
            {"n": chance.choice(names), "o": chance.choice(names), "m": chance.choice("pq")}
            for _ in range(lines)
        )
        return "".join(chance.choice(forms).format(**each) + "\n" for each in words)

    shop, versions = Shop(tmp_path, imports=["app"]), "12345678"
    for version in versions:
        shop.add("app", version, {"app/__init__.py": text(asks, 3), "app/aid.py": text(asks, 1)})
        modules = {f"lib/{m}.py": text(offers, 3) for m in "pq" if chance.random() < 0.85}
        shop.add("lib", version, {"lib/__init__.py": "", **modules})
    screen = shop.screen()
    pairs = [{"app": app, "lib": lib} for app in versions for lib in versions]
    refuted = [pair for pair in pairs if shop.refute(screen, **pair)]
    assert 15 < len(refuted) < len(pairs)
    assert [pair for pair in refuted if not shop.run("import app", **pair)] == []
