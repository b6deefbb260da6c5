"""What the wheels say about where a fix lies."""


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
