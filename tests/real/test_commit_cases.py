"""The rarer cases of `--commits`, from end to end. They need no network, but are slow."""

import pytest

from support.commits import CHECK, COMPILED, HUNT, UNBUILDABLE, WEB, Repo, code, culprit_of, publish
from support.projects import git


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


def test_compiled_code_is_reused_where_its_sources_are_the_same(kg, index, repo):
    """The fault is in Python, and nothing builds."""
    first, second = (UNBUILDABLE | {"csrc/kernel.c": text} for text in ("old", "new"))
    repo(code(True), first, tag="lib-1.0")
    repo(code(True), second)
    guilty = repo(code(False), second | {"README.md": "changed"})
    repo(code(False, "later"), second, tag="lib-2.0")
    kernel = {"lib/kernel.so": "compiled"}
    publish(index, code(True) | kernel, code(False, "later") | kernel, tag=COMPILED)

    ran = kg(*HUNT, "--commits", "--repo", f"lib={repo.folder}", *CHECK)

    assert culprit_of(ran)["commit"]["sha"] == guilty, ran
    assert "were not compiled" in ran.out


def test_a_fault_that_only_the_wheel_has_blames_no_commit(kg, index, repo):
    repo(code(True), tag="1.0")
    repo(code(True, "sound"), tag="2.0")
    publish(index)
    ran = kg(*HUNT, "--commits", "--repo", f"lib={repo.folder}", *CHECK)
    assert (culprit_of(ran)["commit"], culprit_of(ran)["commit_range"]) == (None, [])
    assert "doesn't behave as the wheel of 2.0 does (it passes)" in ran.out
    assert f"{WEB}/compare/1.0...2.0" in ran.read(culprit_of(ran)["report"])


def test_without_the_flag_the_report_has_the_compare_link(kg, index):
    publish(index)
    ran = kg(*HUNT, *CHECK, GIT_ALLOW_PROTOCOL="none")
    assert f"{WEB}/compare/v1.0...v2.0" in ran.read(culprit_of(ran)["report"])
    assert "git" not in " ".join(ran.result["notes"])


def test_a_stack_search_names_the_commit_of_a_dependency_that_drifted(kg, index, repo):
    repo(code(True), tag="v1.0")
    guilty = repo(code(False), tag="v2.0")
    index.add("lib", "1.0", code(True))
    index.add("lib", "2.0", code(False), uploaded="2024-06-01")
    index.add("app", "1.0", requires=["lib"], uploaded="2024-02-01")
    probe = f'[[probes]]\nname = "smoke"\ncommand = {list(CHECK[1:])}\n'
    stack = kg.write("stack.toml", f'[packages]\napp = "*"\n{probe}')
    ran = kg("bisect", stack, "--commits", "--repo", f"lib={repo.folder}")
    assert culprit_of(ran)["commit"]["sha"] == guilty, ran
    assert "First bad commit" in ran.out


def test_a_metric_is_followed_to_its_commit(kg, index, repo):
    repo(code(90), tag="v1.0")
    guilty = repo(code(50))
    repo(code(50, "later"), tag="v2.0")
    publish(index, code(90), code(50))
    measure = "--metric", r"(\d+)", "--", "python", "-c", "import lib; print(lib.works)"
    ran = kg(*HUNT, "--commits", "--repo", f"lib={repo.folder}", *measure)
    assert culprit_of(ran)["commit"]["sha"] == guilty, ran


def test_a_fix_that_only_the_good_release_got_is_named_and_not_blamed(kg, index, repo):
    repo(code(False))
    git(repo.folder, "switch", "-c", "stable")
    fix = repo(code(True), tag="v1.0")
    git(repo.folder, "switch", "main")
    repo(code(False, "later"), tag="v2.0")
    publish(index)
    ran = kg(*HUNT, "--commits", "--repo", f"lib={repo.folder}", *CHECK)
    assert culprit_of(ran)["commit"] is None
    assert f"lib 2.0 lacks a fix: {fix[:10]}" in ran.out
