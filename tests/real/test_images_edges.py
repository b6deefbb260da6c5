"""The rarer paths of builds, bases and targets. They need only a local index, but take a while."""

from images.shop import (
    FOREIGN,
    PLATFORM,
    compiled_pair,
    engine_and_cache,
    printed_install,
    write_stack,
)


def test_without_loads_a_trial_says_whether_the_wheel_fits(kg, index):
    compiled_pair(index)
    stack = write_stack(kg, {"core": "*", "ext": "*"}, "import ext")
    fitting = kg("bisect", stack, "--build", "ext", "--with", "core==1.0")
    assert fitting.status == 0, fitting
    assert not (kg.cache / "builds").exists()
    ran = kg("bisect", stack, "--build", "ext")
    assert ran.result["pins"]["core"] == "2.0", ran
    assert "Its wheel fails smoke" in ran.read("constraints.txt")


def test_a_build_that_fails_blames_nobody(kg, index):
    compiled_pair(index, {"ops.c": "#error no such header"}, wheel=False)
    ran = kg("bisect", write_stack(kg, {"core": "2.0", "ext": "*"}, "import ext"), "--build", "ext")
    assert ran.status == 4, ran
    assert "doesn't build: ops.c:1:2: error: #error no such header" in ran.out
    assert not (ran.folder / "constraints.txt").exists()


def test_it_says_why_nothing_fits(kg, index):
    engine_and_cache(index)
    kg.write("base.txt", "engine==1.0\nnum==1.0\n")
    stack = write_stack(kg, {"engine": "*", "cache": "2.0"}, "")
    ran = kg("bisect", stack, "--base", "base.txt")
    assert ran.status == 1, ran
    assert "cache 2.0   requires num>=2, and the base holds 1.0" in ran.out


def test_no_release_stands_in_for_the_stacks_dev_wheel_unasked(kg, index):
    engine_and_cache(index)
    kg.write("base.txt", "engine==2.0.dev3+gabc\n")
    stack = write_stack(kg, {"engine": "*", "cache": "*"}, "import engine")
    refused = kg("bisect", stack, "--base", "base.txt")
    assert refused.status == 2, refused
    assert "--with engine==2.0" in refused.err
    ran = kg("bisect", stack, "--base", "base.txt", "--with", "engine==2.0")
    lock = ran.read("constraints.txt")
    assert "the base's engine 2.0.dev3+gabc: no source has it, and 2.0 stood in" in lock
    assert "engine==2.0.dev3+gabc  # held by the base" in lock
    assert "engine" not in printed_install(ran)


def test_what_this_host_has_no_wheel_of_is_only_screened(kg, index):
    index.add("app", "1.0", tag=FOREIGN)
    ran = kg("bisect", write_stack(kg, {"app": "*"}, "import app"), "--platform", PLATFORM)
    assert (ran.result["evidence"], ran.result["trials"]["run"]) == ("static", 0), ran
    assert "not run: anything" in ran.read("constraints.txt")


def test_a_version_may_have_no_source_of_its_own(kg, index):
    index.add("app", "1.0")
    stack = write_stack(kg, {"app": "*"}, "import app")
    ran = kg("bisect", stack, "--index", "v{app}", "--find-links", index.root + "/v{app}/")
    assert ran.status == 0, ran
    assert "v1.0" not in printed_install(ran)


def test_a_dependency_with_only_an_sdist_is_built_and_its_lock_is_read_back(kg, index):
    compiled_pair(index, wheel=False)
    index.add("app", "1.0", requires=["ext"])
    stack = write_stack(kg, {"app": "*", "core": "*"}, "import ext")
    flags = ("--build", "ext", "--lock", "lock.txt", "--env", "STORE=redis://me:hunter2@host")
    ran = kg("bisect", stack, *flags)
    assert ran.result["pins"] == {"app": "1.0", "core": "2.0", "ext": "1.0"}, ran
    assert "ext @ file://${PWD}/wheels/ext-1.0-" in (kg.folder / "lock.txt").read_text()
    assert "hunter2" not in ran.out + ran.read("constraints.txt") + ran.read("Dockerfile.fragment")
    assert kg("check", stack, "--constraints", "lock.txt").status == 0
    again = kg("bisect", stack, *flags, "--previous", "lock.txt")
    assert again.read("summary.md").startswith("## Unchanged"), again


def test_a_frozen_address_that_is_gone_is_found_by_its_file_name(kg, index):
    engine_and_cache(index)
    kg.write("base.txt", "engine @ file:///gone/engine-1.0-py3-none-any.whl\n")
    ran = kg("bisect", write_stack(kg, {"engine": "*"}, "import engine"), "--base", "base.txt")
    assert ran.result["pins"]["engine"] == "1.0", ran


def test_bad_input_is_one_clear_error(kg, index):
    index.add("app", "1.0")
    stack = write_stack(kg, {"app": "*"}, "")
    for flags, cause in {
        ("--base", "2024-01-01"): "A date is not a base",
        ("--previous", "gone.txt"): "is not a file",
        ("--index", "v{ap}"): "holds the version of ap, which is not in the stack",
        ("--build", "app", "--platform", PLATFORM): "app can't be built here",
    }.items():
        ran = kg("bisect", stack, *flags)
        assert ran.status == 2 and cause in ran.err, ran
