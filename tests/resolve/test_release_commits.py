"""Which commit a release was made from."""

from types import SimpleNamespace

import pytest
from packaging.version import Version

from knowngood.model.commit import Forge
from knowngood.resolve.release_commits import release_revision, stated_commit

SHA = "134179474539648ba7dee1317959529fbd0e7f89"


def wheel(version="1.4.0", files=None):
    file, files = SimpleNamespace(origin="", uploaded=None), files or {}
    return SimpleNamespace(
        name="my-lib", version=Version(version), file=file, paths=files, text=files.get
    )


@pytest.mark.parametrize(
    "path, text, commit",
    [
        ("lib/_version.py", "commit_id: str\n__commit_id__ = commit_id = 'g13417947'", SHA[:8]),
        ("lib/version.py", f"git_version = '{SHA}'", SHA),
        ("lib/_version.py", "__commit_id__ = commit_id = None", None),
        ("lib/vendored/other/_version.py", f"commit_id = '{SHA}'", None),
    ],
)
def test_a_wheel_may_name_its_commit(path, text, commit):
    assert stated_commit(wheel(files={path: text})) == commit


@pytest.mark.parametrize(
    "version, tag",
    [
        *(
            ("1.4.0", tag)
            for tag in ("v1.4.0", "1.4", "rel_1_4_0", "my_lib-v1.4.0", "my-lib==1.4.0")
        ),
        ("1.4.0+cu128", "release/1.4.0"),
        ("2.0rc1", "v2.0.0-rc1"),
    ],
)
def test_a_tag_is_found_however_it_is_spelled(version, tag):
    tags = [tag, "v1.4.0rc1", "v11.4.0", "other-1.4.0", "nightly"]
    history = SimpleNamespace(tags=lambda: tags, find=lambda name: SHA)
    assert release_revision(history, wheel(version)) == tag


@pytest.mark.parametrize(
    "address, page",
    [
        ("git@github.com:a/b.git", "https://github.com/a/b/commit/c"),
        ("https://user:secret@gitlab.com/a/b/d.git", "https://gitlab.com/a/b/d/-/commit/c"),
        ("/home/me/github.com/a/b", None),
    ],
)
def test_a_commit_has_a_page_only_on_a_known_forge(address, page):
    forge = Forge.of(address)
    assert (forge and forge.commit("c")) == page
