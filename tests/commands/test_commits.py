"""`knowngood bisect --commits`, from end to end."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.commits import CHECK, HUNT, UNBUILDABLE, WEB, Repo, code, culprit_of, publish
from support.projects import git
from support.wheels import build_wheel


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


@pytest.fixture
def served(tmp_path):
    """The address of `tmp_path` on loopback. A folder's listing is a page of an index."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_it_finds_the_repository_and_bisects_from_the_merge_base(kg, index, repo):
    repo(code(True))
    git(repo.folder, "switch", "-c", "stable")
    repo(code(True, "a backport"), tag="v1.0")
    git(repo.folder, "switch", "main")
    repo(code(True, "harmless"))
    guilty = repo(code(False))
    repo(code(False, "half done"), UNBUILDABLE)
    repo(code(False, "2.0, which has no tag"))
    publish(index, bad=code(False, "2.0, which has no tag"))
    on_disk = {"GIT_CONFIG_KEY_0": f"url.{repo.folder}.insteadOf", "GIT_CONFIG_VALUE_0": WEB}

    ran = kg(*HUNT, "--commits", *CHECK, GIT_CONFIG_COUNT="1", GIT_ALLOW_PROTOCOL="file", **on_disk)

    url = f"{WEB}/commit/{guilty}"
    assert culprit_of(ran)["commit"] == {"sha": guilty, "subject": "Change", "url": url}, ran
    assert f"First bad commit: {guilty[:10]} Change" in ran.out
    assert url in ran.read(culprit_of(ran)["report"])


def test_wheels_for_commits_come_from_their_index_and_doubt_gives_a_range(
    kg, index, repo, served, tmp_path
):
    """Nothing here builds, and the third commit has no wheel."""
    shas = [repo(code(n < 2, n), UNBUILDABLE) for n in range(5)]
    stated = [{"lib/_version.py": f"__commit_id__ = commit_id = 'g{sha[:9]}'"} for sha in shas]
    publish(index, code(True) | stated[0], code(False) | stated[4])
    for n in 0, 1, 3, 4:  # Later commits have lower versions, as they may after a release.
        version = f"2.0.dev{9 - n}+g{shas[n][:9]}"
        build_wheel(tmp_path / shas[n] / "lib", "lib", version, code(n < 2))

    ran = kg(
        *HUNT, "--commits", f"--repo=lib={repo.folder}", f"--index={served}/{{commit}}/", *CHECK
    )

    assert culprit_of(ran)["commit"] is None
    assert [c["sha"] for c in culprit_of(ran)["commit_range"]] == shas[2:4], ran
    assert "no compiler" in ran.out


@pytest.mark.parametrize(
    "flags, said",
    [(["--repo=lib=."], "Add --commits"), (["--commits", "--repo=lib=nowhere"], "no folder")],
)
def test_a_wrong_repo_is_refused_before_any_trial(kg, flags, said):
    ran = kg(*HUNT, *flags, *CHECK)
    assert ran.status == 2
    assert said in ran.err
