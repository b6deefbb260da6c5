"""What the upgrade probe concludes from each side's endings. tests/real has real sides."""

import pytest

import upgrade
from _rig import engine, report
from _rig.upgrade import steps
from _rig.verdict import Fail, Unjudged

WRONG = engine.WrongKV("wrong")
PROFILE = steps.Profile("LMCacheMPConnector", "model", 256, None, (), False, "0")
IN_PROCESS = {"connector": "LMCacheConnectorV1"}


class ScriptedSide:
    """`fault(engine's side, server's side, writer's side)` gives what that engine raises."""

    def __init__(self, name, fault, aside, profile):
        self.name, self.fault, self.aside, self.profile = name, fault, aside, profile

    def call(self, step, cache=None, seconds=None, seed=None, stored=None):
        if step in (steps.store, steps.load):
            if stop := self.fault(self.name, cache.port, stored and stored.samples):
                raise stop
            return steps.Stored([1], 1, [], self.name)
        answers = {steps.profile: self.profile, steps.start_server: self.name}
        return {**answers, steps.aside: self.aside}.get(step)


@pytest.fixture
def verdicts(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(report, "facts", report.Facts())

    def verdicts(fault, new_aside=("", "", False), **profile):
        old, new = (
            ScriptedSide(name, fault, steps.Aside(*aside), PROFILE._replace(**profile))
            for name, aside in (("old", ("", "", False)), ("new", new_aside))
        )
        found = {}
        for name, _, ending in upgrade.all_rows(old, new):
            found.setdefault(name, set()).add(ending.verdict)
        return {name: " ".join(sorted(each)) for name, each in found.items()}

    return verdicts


def across(stop):
    return lambda side, server, writer: stop if writer not in (None, side) else None


@pytest.mark.parametrize(
    ("stop", "verdict"),
    [
        (None, "shares"),
        (engine.Miss("miss"), "misses"),
        (WRONG, "wrong"),
        (Fail("raises"), "crashes"),
        (engine.Stalled("waits"), "crashes"),
        (Unjudged("a stand-in"), "unjudged"),
    ],
)
def test_reading_the_other_sides_entries(verdicts, stop, verdict):
    found = verdicts(across(stop))
    assert [found[name] for name in ("old_to_new", "new_to_old", "disk")] == [verdict] * 3
    assert found["new_on_old_server"] == found["old_on_new_server"] == "shares"


def test_only_one_direction_crashes(verdicts):
    found = verdicts(lambda *sides: Fail("raises") if sides[:2] == ("new", "old") else None)
    assert (found["new_on_old_server"], found["old_on_new_server"]) == ("crashes", "shares")


def test_old_engines_that_misread_the_disk_on_the_new_server_count(verdicts):
    assert (
        verdicts(lambda *sides: WRONG if sides == ("old", "new", "old") else None)["disk"]
        == "wrong"
    )


@pytest.mark.parametrize("broken", ["old", "new"])
def test_no_mix_is_blamed_when_a_side_fails_by_itself(verdicts, broken):
    def fault(side, server, writer):
        return WRONG if writer and broken in (side, writer) else None

    assert set(verdicts(fault).values()) == {"unjudged"}


@pytest.mark.parametrize("aside", [("", "this needs a GPU", False), ("", "", True)])
def test_no_mix_is_blamed_for_a_stand_in(verdicts, aside):
    assert verdicts(across(WRONG), aside)["disk"] == "unjudged"


def test_a_folder_in_place_of_another_store_blames_nobody(verdicts):
    assert verdicts(across(WRONG), remote="fs", **IN_PROCESS)["old_to_new"] == "wrong"
    assert verdicts(across(WRONG), remote="redis", **IN_PROCESS)["old_to_new"] == "unjudged"
    assert "redis" in report.facts.stand_ins[0]


def test_peers_that_cannot_be_run_are_not_called_safe(verdicts):
    found = verdicts(across(None), not_run=("enable_p2p",), **IN_PROCESS)
    assert "unjudged" in found["old_to_new"]


@pytest.mark.parametrize(
    ("connectors", "closed"),
    [
        (("LMCacheConnectorV1", "LMCacheMPConnector"), "new_on_old_server"),
        (("LMCacheMPConnector", "OffloadingConnector"), "old_on_new_server"),
    ],
)
def test_engines_never_run_without_the_server_that_only_they_need(connectors, closed):
    rows = upgrade.between_connectors(*connectors)
    assert [name for name, _, ending in rows if ending.verdict != "not_applicable"] == [closed]


def test_offloading_beyond_memory_is_not_called_safe(verdicts):
    found = verdicts(across(None), connector="OffloadingConnector", not_run=("secondary_tiers",))
    assert found["disk"] == found["old_to_new"] == "unjudged"
