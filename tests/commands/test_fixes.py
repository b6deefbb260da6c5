"""What the wheels say about where a fix lies."""

import re


def test_a_package_that_the_culprits_extra_wants_newer_is_the_fix(kg, index):
    """frames 2.0 uses sql only from 2.0 on, and its traceback never names sql."""
    for version in "1.0", "1.1", "1.2", "1.3", "2.0", "2.1":
        index.add("sql", version, {"sql.py": f"MAJOR = {version[0]}"})
    for major in 1, 2:
        code = f"def read(engine): assert engine.MAJOR >= {major}, 'no cursor'"
        index.add("frames", f"{major}.0", {"frames.py": code}, [f"sql>={major}; extra == 'db'"])
    kg.write("check.py", "import frames, sql\nframes.read(sql)\n")
    good, bad = (kg.write(f"{n}.txt", f"frames=={n}.0\nsql==1.0\n") for n in (1, 2))
    ran = kg("bisect", "--good", good, "--bad", bad, "--", "python", "check.py")
    (culprit,) = ran.result["culprits"]
    assert culprit["fixed_in"] == {"name": "sql", "version": "2.0", "with": {}}, ran
    assert "sql 1.1" not in ran.err


def test_the_first_release_that_changed_its_use_of_the_missing_name_is_tried_first(kg, index):
    """The line that fails stays in the fix, under a guard."""
    index.add("base", "1.0", {"base.py": "helper = 1"})
    index.add("base", "2.0", {"base.py": "other = 1"})
    plain = "import base\nvalue = base.helper\n"
    guarded = "import base\nif hasattr(base, 'other'): base.helper = 1\nvalue = base.helper\n"
    for minor in range(14):
        index.add("app", f"1.{minor}", {"app.py": guarded if minor >= 11 else plain}, ["base"])
    good, bad = (kg.write(f"{n}.txt", f"base=={n}.0\napp==1.0\n") for n in (1, 2))
    ran = kg("bisect", "--good", good, "--bad", bad, "--", "python", "-c", "import app")
    assert ran.result["culprits"][0]["fixed_in"]["version"] == "1.11", ran
    logs = "".join(log.read_text() for log in ran.folder.glob("trials/*.log"))
    assert set(re.findall(r"pins: app==1\.(\d+)", logs)) == {"0", "10", "11", "13"}
