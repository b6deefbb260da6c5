"""The Action and its example workflow, on a bot's update that fails."""

from uv import find_uv_bin

from support.github import ROOT, GitHub, git
from support.updates import locked, publish, pyproject, uv

WORKFLOW = ROOT / "docs/examples/fix-dependency-update.yml"


def test_a_red_update_gets_a_commit_that_makes_it_green_and_a_comment(kg, index):
    def run():
        context = {"github.actor": "dependabot[bot]", "github.head_ref": "update"}
        context["github.event.pull_request.head.sha"] = git(github.remote, "rev-parse", "update")
        env = {"TESTS": "uv run python -c 'import app'", "UV_CACHE_DIR": str(kg.cache / "own-uv")}
        return [*github.run(WORKFLOW, context, env).values()]

    publish(index)
    kg.write("pyproject.toml", pyproject()["pyproject.toml"])
    uv(kg, "lock", "-P", "lib==1.0", "-P", "other==1.0")
    github = GitHub(kg)
    (github.folder / "bin/uv").symlink_to(find_uv_bin())
    uv(kg, "lock", "-U")
    github.push("Update", "update")
    github.open()

    assert run() == ["failure", "success", "success"], github.log
    git(kg.folder, "pull", "origin", "update")
    assert locked(kg, "uv.lock").items() >= {"lib": "2.0", "other": "2.0"}.items()
    assert git(kg.folder, "diff", "--name-only", "HEAD~1") == "uv.lock"
    assert github.pulls[0]["comments"][0].startswith("### lib 3.0 breaks this project")
    assert run() == ["success", "skipped", "skipped"], github.log
