"""Hooks into pytest and unittest, which the tracer loads when a command imports either.

It is copied beside the trial, so it needs only the standard library, and runs from Python 3.7 on.
They log how each test ends, and follow the plan that lies beside the copy:

    only         the tests to run, if not all
    excused      tests that run, but whose failure counts as a skip
    excuse_all   so does any test's failure
    required     tests that no excused name stands for
    skipped      tests that are not run, since they crash the interpreter

The runner still chooses its own exit status, so no other failure of the command is hidden. A name
stands for every test within it. A runner that a test itself starts is left alone.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from typing import Any, Callable, Iterator  # noqa: UP035

PLAN, LOG = "suite.json", "suite.log"
_IN_TEST = "KNOWNGOOD_IN_TEST"
_REASON = "it fails at knowngood's good end"
_NO_TESTS = 5
"""pytest's exit status."""


def _with_parents(name: str) -> set[str]:
    """A test's name, and those of its function, class, module and folders."""
    return {name, *(name[: mark.start()] for mark in re.finditer(r"::|[/.\[ ]", name))}


class Suite:
    """One run of a test runner. A line of the log is JSON: runner, event, name, error."""

    def __init__(self, folder: str, runner: str) -> None:
        with open(os.path.join(folder, PLAN)) as file:
            plan = json.load(file)
        self.only, self._skipped = set(plan["only"]), set(plan["skipped"])
        self._excused, self._excuse_all = set(plan["excused"]), plan["excuse_all"]
        self._required = set(plan["required"])
        self._around = {parent for name in self.only for parent in _with_parents(name)}
        # Tests mock `open`, so the log is opened before any of them runs.
        self._log = open(os.path.join(folder, LOG), "ab", buffering=0)  # noqa: SIM115
        self._runner, self._encode = runner, json.JSONEncoder().encode

    def close(self) -> None:
        self._log.close()

    def record(self, event: str, name: str, error: str = "") -> None:
        with contextlib.suppress(OSError, ValueError):  # The test may have closed every file.
            line = self._encode([self._runner, event, name, error[:1000]])
            self._log.write(line.encode() + b"\n")

    def wants(self, name: str) -> bool:
        names = _with_parents(name)
        asked = not self.only or name in self._around or bool(names & self.only)
        return asked and not names & self._skipped

    def excuses(self, name: str, error: str, event: str = "fail") -> bool:
        """Record a failure, and say whether it is excused."""
        named = name not in self._required and bool(_with_parents(name) & self._excused)
        excused = self._excuse_all or named
        self.record(event, name, error)
        if excused:
            self.record("excused", name)
        return bool(excused)


@contextlib.contextmanager
def _in_test() -> Iterator[None]:
    outermost = _IN_TEST not in os.environ
    os.environ[_IN_TEST] = "1"
    try:
        yield
    finally:
        if outermost:
            os.environ.pop(_IN_TEST, None)


def _is_planned(folder: str) -> bool:
    return _IN_TEST not in os.environ and os.path.exists(os.path.join(folder, PLAN))


def hook_pytest(module: Any, folder: str) -> None:
    """`module` is `_pytest.config`. Each worker of xdist gets the plugins too."""
    get_config = module.get_config

    class OwnCache:
        @module.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
        def pytest_configure(self, config: Any) -> None:
            """With --lf or --sw, an earlier run would choose this one's tests."""
            config._inicache["cache_dir"] = os.path.join(folder, "pytest_cache")

    def with_plugins(*arguments: Any, **keywords: Any) -> Any:
        config = get_config(*arguments, **keywords)
        if _IN_TEST not in os.environ:
            config.pluginmanager.register(OwnCache())
        if _is_planned(folder):
            suite = Suite(folder, "pytest")
            config.add_cleanup(suite.close)
            config.pluginmanager.register(_pytest_plugin(module.hookimpl, suite))
            config.pluginmanager.register(_OnlyWantedModules(suite))
        return config

    module.get_config = with_plugins


class _OnlyWantedModules:
    """Importing the other test modules may take longer than running the wanted tests."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite

    def pytest_collectstart(self, collector: Any) -> None:
        unwanted = type(collector).__name__ == "Module" and not self._suite.wants(collector.nodeid)
        # A test that the command names must be found.
        if unwanted and not any("::" in str(word) for word in collector.config.args):
            collector.collect = list


def _pytest_plugin(hookimpl: Any, suite: Suite) -> object:
    around: Callable[[Any], Any] = hookimpl(hookwrapper=True, tryfirst=True)
    last: Callable[[Any], Any] = hookimpl(trylast=True)

    class Plugin:
        @around
        def pytest_make_collect_report(self, collector: Any) -> Any:
            name = collector.nodeid.strip(".")
            suite.record("start", name)
            with _in_test():
                report = (yield).get_result()
            if name and report.failed and suite.excuses(name, _pytest_error(report)):
                report.outcome, report.longrepr = "skipped", (name, 0, _REASON)
            suite.record("end", name)

        @last
        def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> None:
            unwanted = [item for item in items if not suite.wants(item.nodeid)]
            if unwanted:
                items[:] = [item for item in items if suite.wants(item.nodeid)]
                config.hook.pytest_deselected(items=unwanted)

        @around
        def pytest_runtest_protocol(self, item: Any) -> Any:
            suite.record("start", item.nodeid)
            with _in_test():
                yield
            suite.record("end", item.nodeid)

        @around
        def pytest_runtest_makereport(self, item: Any) -> Any:
            report = (yield).get_result()
            event = "fail afterwards" if report.when == "teardown" else "fail"
            if report.failed and suite.excuses(item.nodeid, _pytest_error(report), event):
                report.outcome, report.wasxfail, report.longrepr = "skipped", _REASON, None
            elif report.passed and report.when == "call":
                suite.record("pass", item.nodeid)

        def pytest_sessionfinish(self, session: Any) -> None:
            """A script may start pytest several times, and the wanted tests be in another run."""
            if suite.only and getattr(session, "exitstatus", None) == _NO_TESTS:
                session.exitstatus = 0

    return Plugin()


def _pytest_error(report: Any) -> str:
    message = getattr(getattr(report.longrepr, "reprcrash", None), "message", "")
    marked = re.findall(r"(?m)^E {3,}(\S.*)", str(report.longrepr))
    return str(message or (marked[-1] if marked else report.longrepr))


def hook_unittest_loader(module: Any, folder: str) -> None:
    """The test that stands for a failed import holds only the last part of the module's name."""
    make = module._make_failed_import_test

    def named(name: str, *arguments: Any) -> Any:
        tests, message = make(name, *arguments)
        for test in tests:
            test.knowngood_name = sys._getframe(1).f_locals.get("name", name)
        return tests, message

    module._make_failed_import_test = named


def hook_unittest_runner(module: Any, folder: str) -> None:
    run = module.TextTestRunner.run

    def planned_run(runner: Any, tests: Any) -> Any:
        if not _is_planned(folder):
            return run(runner, tests)
        suite, make_result = Suite(folder, "unittest"), runner._makeResult
        _keep_wanted(tests, suite)
        runner._makeResult = lambda: _watched(make_result(), suite)
        try:
            with _in_test():
                return run(runner, tests)
        finally:
            del runner._makeResult
            suite.close()

    module.TextTestRunner.run = planned_run


def _unittest_name(test: Any) -> str:
    """An error in `setUpClass` and the like goes under the name of its class or module."""
    name = str(getattr(test, "knowngood_name", None) or test.id())
    return re.sub(r"^setUp\w+ \((.*)\)$", r"\1", name)


def _keep_wanted(tests: Any, suite: Suite) -> bool:
    if not hasattr(tests, "_tests"):
        return not hasattr(tests, "id") or suite.wants(_unittest_name(tests))
    tests._tests[:] = [test for test in tests._tests if _keep_wanted(test, suite)]
    return True


def _watched(result: Any, suite: Suite) -> Any:
    def log(method: str, event: str) -> None:
        original = getattr(result, method)

        def logged(test: Any) -> Any:
            suite.record(event, _unittest_name(test))
            return original(test)

        setattr(result, method, logged)

    def judge(method: str) -> None:
        original = getattr(result, method)

        def judged(*arguments: Any) -> Any:
            *_, test, error = arguments  # The test may be a subtest, which follows its parent.
            if error and suite.excuses(_unittest_name(test), _unittest_error(error[1])):
                return result.addSkip(test, _REASON)
            return original(*arguments)

        setattr(result, method, judged)

    for method, event in ("startTest", "start"), ("addSuccess", "pass"), ("stopTest", "end"):
        log(method, event)
    for method in "addError", "addFailure", "addSubTest":
        judge(method)
    return result


def _unittest_error(error: BaseException) -> str:
    try:
        text = str(error).strip()
    except Exception:
        text = ""
    if text.startswith("Failed to import test module"):
        return text.splitlines()[-1]
    return f"{type(error).__name__}: {text}"


HOOKS = {
    "_pytest.config": hook_pytest,
    "unittest.loader": hook_unittest_loader,
    "unittest.runner": hook_unittest_runner,
}
