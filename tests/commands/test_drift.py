from support.images import write_stack


def test_a_drift_is_capped_and_the_upgrade_beyond_the_range_that_fixes_it_is_offered(kg, index):
    for version, name, day in ("1.0", "old", "01"), ("2.0", "old", "03"), ("3.0", "new", "04"):
        files = {"app.py": f"from lib import {name}\nSOUND = True"}
        index.add("app", version, files, ["lib"], uploaded=f"2024-{day}-02")
    index.add("lib", "1.0", {"lib.py": "old = 1"}, uploaded="2024-01-01")
    index.add("lib", "2.0", {"lib.py": "new = 1"}, uploaded="2024-02-01")
    ran = kg("bisect", write_stack(kg, {"app": "<2"}, "import app"))
    assert ran.result["pins"] == {"app": "1.0", "lib": "1.0"}, ran
    assert "Upgrade app: 3.0 passes.  app>=3.0" in ran.out

    other = """[[probes]]
name = "other"
command = ["python", "-c", "import app; assert not hasattr(app, 'new')"]"""
    ran = kg("bisect", write_stack(kg, {"app": "<2"}, "import app", other))
    assert ran.result["culprits"][0]["fixed_in"] is None, ran
