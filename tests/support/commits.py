"""A package `lib` with two releases and a repository, for the search of commits."""

from support.projects import commit, git, make_project

HUNT = ("bisect", "--good", "lib==1.0", "--bad", "lib==2.0", "--fresh")
CHECK = ("--", "python", "-c", "import lib; assert lib.works")
WEB = "https://github.com/example/lib"
COMPILED = "py3-none-linux_x86_64"
UNBUILDABLE = {"tools/backend.py": "raise SystemExit('error: no compiler')"}


def code(works, remark=""):
    return {"lib/__init__.py": f"works = {works}  # {remark}\n"}


class Repo:
    """Call it with the package's code, and other files, for each commit. It returns the hash."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, modules, others=None, tag=None):
        files = {f"src/{path}": text for path, text in modules.items()} | (others or {})
        sha = commit(make_project(self.folder, "lib", files))
        if tag:
            git(self.folder, "tag", tag)
        return sha


def publish(index, good=None, bad=None, **options):
    index.add("lib", "1.0", good or code(True), urls={"Source": WEB}, **options)
    index.add("lib", "2.0", bad or code(False), urls={"Source": WEB}, **options)


def culprit_of(ran):
    assert ran.status == 0, ran
    return ran.result["culprits"][0]
