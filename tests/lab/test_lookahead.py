"""Trials that run before a search asks for them."""

import contextlib
import threading

import pytest

from knowngood.host.process import ChildEvent
from knowngood.lab.lookahead import Lookahead
from support.labs import alive, noted_pids, opened, pins, python, wait_for

NOW, NEXT = pins(app="1.0"), pins(app="2.0")


@pytest.fixture
def start(kg, index):
    """Opens a lab whose probe notes its runs, and on 2.0 does `later`."""
    for version in "1.0", "2.0":
        index.add("app", version)

    def start(later, **options):
        note = "open(app.__version__, 'a').write(f'{os.getpid()}\\n')"
        code = f"import app, os, time\n{note}\nif app.__version__ == '2.0': {later}"
        lab = cleanup.enter_context(opened(kg, python(code), jobs=2, **options)).lab
        ahead = Lookahead(lab, str, ChildEvent(threading.Event()))
        return cleanup.enter_context(contextlib.closing(ahead))

    with contextlib.ExitStack() as cleanup:
        yield start


def test_an_expected_trial_runs_unasked_and_only_once(kg, start):
    ahead = start("assert False")
    ahead.expect(NEXT)
    assert ahead.trial(NOW).passed
    wait_for(lambda: noted_pids(kg.folder / "2.0"))
    assert not ahead.trial(NEXT).passed
    assert len(noted_pids(kg.folder / "2.0")) == 1


def test_a_guess_that_is_withdrawn_ends_and_leaves_no_verdict(kg, start):
    ahead = start("time.sleep(0 if os.path.exists('quick') else 600)")
    withdraw = ahead.expect(NEXT)
    ahead.trial(NOW)
    (pid,) = wait_for(lambda: noted_pids(kg.folder / "2.0"))
    withdraw()
    wait_for(lambda: not alive(pid))
    kg.write("quick", "")
    assert ahead.trial(NEXT).passed


def test_a_guess_that_may_have_been_crowded_out_is_dropped(kg, start):
    ahead = start("assert os.path.exists('free'), 'Address already in use'")
    ahead.expect(NEXT)
    ahead.trial(NOW)
    (pid,) = wait_for(lambda: noted_pids(kg.folder / "2.0"))
    wait_for(lambda: not alive(pid))
    kg.write("free", "")
    assert ahead.trial(NEXT).passed
    assert not any("runs again" in log.read_text() for log in kg.folder.rglob("trials/*.log"))
