"""Reports: who hears, what is claimed, and what stays out."""

import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from packaging.requirements import Requirement
from packaging.version import Version as V

from knowngood.inputs.forms import read_forms
from knowngood.inputs.known_issues import read_known_issues
from knowngood.model.commit import Commit
from knowngood.model.culprit import Culprit
from knowngood.model.outcome import Evidence, Outcome, Verdict
from knowngood.model.pins import Metadata
from knowngood.model.report import Report, Repro
from knowngood.model.stack import Probe
from knowngood.model.target import Device
from knowngood.outputs.report import render_report
from knowngood.outputs.report_audience import audience
from knowngood.outputs.ways_out import ranges, ways_out

SITE = "/home/ann/.cache/env/lib/python3.9/site-packages"
PASSES = {"app": V("1.0"), "lib": V("1.9"), "py-other": V("3")}
FAILS = {**PASSES, "lib": V("2.0")}
LINKS = {
    "app": Metadata(
        urls=(("Homepage", "https://app.test"), ("Bugs", "https://github.com/a/app/issues"))
    ),
    "lib": Metadata(
        urls=(
            ("Funding", "https://github.com/sponsors/someone"),
            ("Source", "https://github.com/b/lib.git"),
            ("Changelog", "https://lib.test/changes"),
        )
    ),
}
PRIVATE = "AttributeError: 'Cache' object has no attribute '_Cache__update'"
PUBLIC = "ImportError: cannot import name 'quote' from 'lib.urls'"
REPRO = Repro("print()\n", ("app==1.0", "lib==2.0"), ("app==1.0", "lib==1.9"), ("check.py",))


def failure(error, *files, **fields):
    frames = "".join(
        f'  File "{file}", line 1, in {function or "f"}\n    code()\n'
        for file, _, function in (f.partition("::") for f in ("check.py", *files))
    )
    output = f"starting\nTraceback (most recent call last):\n{frames}{error}\n"
    return Outcome("command", Verdict.FAIL, error=error, **{"output": output, **fields})


def culprit(outcome=None, **fields):
    outcome = outcome or failure(PRIVATE, f"{SITE}/app/cache.py")
    return replace(Culprit("lib", V("1.9"), V("2.0"), PASSES, FAILS, outcome), **fields)


def report(found=None, **fields):
    found = found or culprit()
    whole = Report(
        audience(found, found.fails, LINKS.get, read_forms()),
        Probe("command", ("python", "check.py"), Path("/home/ann/project")),
        found.failure,
        found.fails,
        "3.9",
        "x86_64-manylinux_2_36",
        found,
        REPRO,
        project=LINKS["lib"],
    )
    return replace(whole, **fields)


@pytest.mark.parametrize(
    ("outcome", "name"),
    [
        (failure(PRIVATE, f"{SITE}/app/cache.py"), "a/app"),
        (failure(PRIVATE, f"{SITE}/app/a.py", f"{SITE}/lib/b.py"), "b/lib"),
        (failure(PRIVATE, f"{SITE}/app/a.py", f"{SITE}/lib/b.py::__getattr__"), "a/app"),
        (failure(PRIVATE), "the command's author"),
        (failure(PRIVATE, f"{SITE}/Other/a.py"), "py-other"),
        (failure(PRIVATE, f"{SITE}/unknown/a.py"), "b/lib"),
        (failure(PRIVATE, output=""), "b/lib"),
        (failure(PUBLIC, f"{SITE}/app/a.py"), "a/app"),
        (failure(PUBLIC), "b/lib"),
        (failure("ValueError: no", f"{SITE}/app/a.py"), "b/lib"),
        (failure("ValueError: no", f"{SITE}/app/a.py", owner="App"), "a/app"),
        (failure(PUBLIC.replace("urls", "_urls"), f"{SITE}/app.py"), "a/app"),
        (failure(PUBLIC.replace("quote", "__version__")), "b/lib"),
        (failure("ModuleNotFoundError: No module named '_ssl'", f"{SITE}/app.py"), "b/lib"),
        (
            failure(
                "ModuleNotFoundError: No module named 'lib._old'",
                f"{SITE}/app.py",
                "/usr/lib/python3.9/importlib/__init__.py",
                "<frozen importlib._bootstrap>",
            ),
            "a/app",
        ),
        (
            failure(
                PRIVATE,
                output=f"t.py:3: in test\n    f()\n{SITE}/app/a.py:9: in f\n    g()\n"
                f"E   {PRIVATE}\n=== summary ===\nFAILED t.py::test - {PRIVATE}\n",
            ),
            "a/app",
        ),
        (
            failure(
                PRIVATE,
                output=f"t.py:3:\n>  g()\nE  {PRIVATE}\n\n{SITE}/app/a.py:9: AttributeError",
            ),
            "a/app",
        ),
    ],
)
def test_audience(outcome, name):
    assert audience(culprit(outcome), FAILS, LINKS.get, (), {"Other": "py-other"}).name == name


def test_the_caller_is_found_behind_a_log_prefix():
    outcome = failure(PRIVATE, f"{SITE}/app/cache.py")
    prefix = "(EngineCore pid=71) ERROR 12-01 10:00:00 [core.py:708] "
    output = "".join(prefix + line for line in outcome.output.splitlines(keepends=True))
    assert audience(culprit(replace(outcome, output=output)), FAILS, LINKS.get).name == "a/app"


def test_an_undeclared_import_goes_to_the_importer():
    outcome = failure("ModuleNotFoundError: No module named 'tz'", f"{SITE}/app/a.py")
    to = audience(culprit(outcome, vanished={"tz": V("1")}), FAILS, LINKS.get)
    assert (to.address, to.reason) == (
        "https://github.com/a/app",
        "app imports tz without requiring it.",
    )


def test_a_report_gives_the_boundary_links_and_both_ways_out():
    text = render_report(report(culprit(fixed_in=("app", V("1.2")), skipped=(V("1.10"),))))
    assert text.startswith("# lib 2.0 breaks app 1.0: `AttributeError")
    for expected in (
        "For [a/app](https://github.com/a/app). app uses `_Cache__update`",
        "/project/lib/1.9/) | 1.0 |\n| Fails | [2.0](",
        "[lib](https://github.com/b/lib)",
        "(https://lib.test/changes)",
        "1.10 couldn't be judged",
        "replace `lib==2.0` with `lib==1.9`",
        '"lib<=1.9"',
        '"app>=1.2"',
        '".../site-packages/app/cache.py"',
        "py-other==3",
        "not verified on a GPU",
    ):
        assert expected in text
    assert "starting" not in text


def test_a_fix_by_an_upgrade_leaves_nothing_to_file():
    fixed = culprit(fixed_in=("app", V("1.2")))
    assert "nothing to file:** upgrading to app 1.2" in render_report(report(fixed))
    assert "nothing to file" not in render_report(report(replace(fixed, breaks_again=True)))


def test_a_known_thread_gets_a_comment_with_the_cause():
    known = next(issue for issue in read_known_issues() if issue.name == "packed-kv")
    text = render_report(report(known=known))
    assert f"comment on {known.source}" in text
    assert known.details in text
    assert "###" not in text


def test_the_commit_and_the_compare_link():
    commit = Commit("a" * 40, "Rename @update", "https://lib.test/commit/a")
    text = render_report(report(culprit(commit=commit, compare_urls=("https://lib.test/1...2",))))
    assert "[`aaaaaaaaaa`](https://lib.test/commit/a) Rename `@update`" in text
    assert "(https://lib.test/1...2)" in text


def test_a_built_in_probes_log_has_no_banner_and_no_path():
    error = "ValueError: no file /srv/models/a.json for GET /v1/models"
    outcome = failure(error, "<probes>/_rig/engine.py", "<env>/lib/site-packages/app/a.py")
    outcome = replace(outcome, output=f"BANNER\n{outcome.output}stand-in: the GPU\nfail: {error}\n")
    text = render_report(report(culprit(outcome), probe=Probe("p", script=Path("p.py"))))
    assert "no file .../a.json for GET /v1/models" in text
    assert "app/a.py" in text
    for noise in "BANNER", "stand-in: ", "_rig", "/srv", "<env>":
        assert noise not in text


def test_a_release_from_another_source_is_linked_there():
    links = {V("2.0"): "https://ann:pw@wheels.test/lib-2.0.whl"}
    assert "[2.0](https://wheels.test/lib-2.0.whl)" in render_report(report(release_links=links))


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("passes", [False, True])
def test_claims_only_the_runs_that_were_made(fails, passes):
    text = render_report(report(repro=replace(REPRO, seen_to_fail=fails, seen_to_pass=passes)))
    assert ("run on both sides" in text) == (fails and passes)
    assert ("has not been seen to fail" in text) == (not fails)


def test_gpu_evidence_names_its_device():
    outcome = failure(PUBLIC, evidence=Evidence.GPU, device=Device("L4", "8.9"))
    assert "`gpu` (L4, compute capability 8.9)" in render_report(report(culprit(outcome)))


def test_a_command_that_cannot_be_carried():
    text = render_report(report(repro=None, env={"SEED": "a b"}))
    assert "couldn't be carried" in text
    assert "SEED='a b' python check.py" in text
    assert "lib==2.0" in text
    assert "uv run" not in text


def test_a_failed_check_claims_no_boundary():
    outcome = failure(PUBLIC, f"{SITE}/app/a.py", stand_ins=("a CPU copy",))
    to = audience(outcome, FAILS, LINKS.get)
    text = render_report(report(culprit=None, failure=outcome, audience=to, featured=("lib",)))
    assert "With app 1.0, lib 2.0, `python check.py` fails" in text
    assert "Stand-ins: a CPU copy." in text
    assert "1.9" not in text
    assert "Ways out" not in text


@pytest.mark.parametrize("form", read_forms(), ids=lambda form: form.distributions[0])
def test_each_form_holds_every_part_once(form):
    parts = sorted(part for section in form.sections for part in section.parts)
    assert parts == ["environment", "error", "expected", "steps", "summary", "ways_out"]
    text = render_report(report(culprit(failure(PUBLIC, owner=form.distributions[0]))))
    assert text.startswith(f"# {form.title}lib 2.0")
    headings = [line[4:] for line in text.split("\n") if line.startswith("### ")]
    assert headings == [section.heading for section in form.sections]


def test_a_form_is_found_by_its_repository_too():
    form = read_forms()[0]
    links = Metadata(urls=(("Source", form.repository.replace("vllm", "VLLM")),))
    assert audience(culprit(), FAILS, lambda _: links, [form]).form is form


def test_logs_stay_text():
    error = "ValueError: `x` <img src=x> @someone"
    outcome = failure(error, notes=("<b>note</b> [a](b)",))
    outcome = replace(outcome, output=outcome.output + "```\n\x1b[31m# Big\n````\n<img src=y>\n")
    text = render_report(report(culprit(outcome), repro=replace(REPRO, script="```\n<img>\n")))
    html = MarkdownIt().render(text)
    for live in ("<img", "<h1>Big", "<b>", 'href="b"', "\x1b"):
        assert live not in html
    assert "&lt;img src=y&gt;" in html


def test_holds_no_secret(monkeypatch):
    monkeypatch.setenv("HOME", "/srv/me")
    leak = "https://ann:hunter2@x.test /home/ann/a /srv/me/b " + "." * 245 + " passed-value"
    outcome = failure(f"OSError: {leak}", f"{SITE}/app/a.py", notes=(leak,))
    text = render_report(
        report(
            culprit(outcome),
            probe=Probe("command", ("python", "/srv/me/c.py", "passed-value")),
            repro=None,
            env={"DB": "pg://ann:hunter2@db/x"},
            passed={"TICKET": "passed-value"},
        )
    )
    for secret in ("hunter2", "/home/ann", "/srv/me", "passed-"):
        assert secret not in text
    assert "`DB`, `TICKET`" in text


def test_a_long_log_is_cut_around_its_error():
    outcome = failure(PUBLIC, *[f"{SITE}/app/a.py"] * 500)
    outcome = replace(outcome, output="x" * 10**5 + "\n" + outcome.output + "closing\n" * 900)
    text = render_report(report(culprit(outcome), repro=replace(REPRO, script="#" * 10**5)))
    log = text.split("```text\n")[1].split("\n```")[0].split("\n")
    assert (len(log), log[0], log[-5]) == (19, "Traceback (most recent call last):", PUBLIC)
    assert log[3] == "  [495 frames left out]"
    assert len(text) < 6000
    assert "(attached)" in text


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "lib<2.0"),
        ({"cap": V("1.9")}, "lib<2.0"),
        ({"cap": V("1.5")}, "lib<=1.5"),
        ({"cap": V("2.3")}, "lib==2.3"),
        ({"skipped": (V("1.10"),)}, "lib<=1.9"),
        ({"first_bad": V("2.0b3")}, "lib<=1.9"),
        ({"last_good": V("2.0b3")}, "lib<=2.0b3"),
        ({"last_good": V("2.1")}, "lib>=2.1"),
        ({"last_good": V("1.9+cu129")}, "lib==1.9+cu129"),
    ],
)
def test_a_range_admits_the_good_release_and_not_the_bad(fields, expected):
    found = culprit(fixed_in=("app", V("1.2")), **fields)
    assert tomllib.loads(ranges(found)) == {"dependencies": [expected]}
    allowed = Requirement(expected).specifier
    assert allowed.contains(found.cap or found.last_good, True)
    assert not allowed.contains(found.first_bad, True)


def test_a_package_that_came_or_went():
    without = {"app": V("1.0")}
    added = culprit(failure(PUBLIC), last_good=V("2.0"), passes=without, presence="added")
    assert [way.requirements for way in ways_out(added)] == [()]
    assert "| Passes | not installed |" in render_report(report(added))
    removed = culprit(failure(PUBLIC), first_bad=V("1.9"), fails=without, presence="removed")
    assert [way.requirements for way in ways_out(removed)] == [("lib",)]
    assert "After removing lib 1.9" in render_report(report(removed))
