"""The bisection of a history, in real repositories whose commits hold nothing."""

import subprocess

import pytest

from knowngood.resolve.history import History
from knowngood.search.boundary import Side
from knowngood.search.commits import first_bad_commit
from support.projects import git

FORKED = "a b:a c:b  x:a y:x z:y  m:c,z d:m"
"""Each commit with its parents. The branch x-y-z is merged in m."""


def search(folder, graph, base, faulty, unbuildable=()):
    """The suspects, and how many commits were tried. The last commit of `graph` is the bad end."""
    parents = {w.partition(":")[0]: w.partition(":")[2].split(",") for w in graph.split()}
    marks, stream = {name: n for n, name in enumerate(parents, 1)}, ""
    for name, own in parents.items():
        stream += f"commit refs/heads/{name}\nmark :{marks[name]}\n"
        stream += f"committer T <t@example.test> 1 +0000\ndata {len(name)}\n{name}\n"
        links = zip(("from", "merge"), filter(None, own), strict=False)
        stream += "".join(f"{word} :{marks[parent]}\n" for word, parent in links)
    git(folder, "init", "--bare")
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input=stream.encode(), check=True)
    shas = dict(zip(parents, git(folder, "rev-parse", *parents).split(), strict=True))
    names, tried = {sha: name for name, sha in shas.items()}, set()

    def fails(name):
        return name == faulty or any(map(fails, filter(None, parents[name])))

    def test(sha):
        tried.add(name := names[sha])
        return Side.SKIP if name in unbuildable else Side.BAD if fails(name) else Side.GOOD

    found = first_bad_commit(History(folder), shas[base], list(shas.values())[-1], test)
    return [names[sha] for sha in found.suspects], len(tried)


def straight(count):
    return " ".join(["n0", *(f"n{n}:n{n - 1}" for n in range(1, count))])


@pytest.mark.parametrize("faulty", "bcxyzmd")
def test_any_commit_is_found_on_either_side_of_a_merge_or_in_it(tmp_path, faulty):
    assert search(tmp_path, FORKED, "a", faulty)[0] == [faulty]


def test_the_fault_may_be_older_than_the_merge_that_brought_in_the_base(tmp_path):
    assert search(tmp_path, FORKED, "y", "b")[0] == ["b"]


@pytest.mark.parametrize(
    "faulty, unbuildable, suspects", [("y", "a", None), ("z", "z", "zm"), ("y", "x", "xy")]
)
def test_a_merge_is_not_blamed_for_a_branch_that_cannot_be_judged(
    tmp_path, faulty, unbuildable, suspects
):
    found, _ = search(tmp_path, FORKED, "a", faulty, unbuildable)
    assert found == list(suspects or faulty)


def test_a_long_stretch_that_does_not_build_is_stepped_over(tmp_path):
    broken = {f"n{n}" for n in range(20, 180)}
    suspects, tried = search(tmp_path, straight(200), "n0", "n190", broken)
    assert suspects == ["n190"]
    assert tried < 20


def test_a_fault_among_commits_that_do_not_build_gives_the_range(tmp_path):
    suspects, _ = search(tmp_path, straight(12), "n0", "n5", {"n4", "n5", "n6"})
    assert suspects == ["n4", "n5", "n6", "n7"]
