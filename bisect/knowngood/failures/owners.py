"""Whose failure it is, of a package and the one that it calls. For hunts and `explain` alike."""

from knowngood.failures.binaries import OTHER_BUILD
from knowngood.failures.needs import asker, caller_of, importer_of, need_of
from knowngood.model.log import Crash, Frame


def relying_frame(crash: Crash) -> Frame | None:
    """The code that relied on what the error says is missing or refused. None where the error
    says no such thing: it is then the failure of the release that brought it."""
    if need := need_of(crash):
        # A missing private module at the top, such as _ssl, is a fault of the install.
        of_python = need.kind == "module" and need.private and "." not in need.name
        return None if of_python else asker(crash, need)
    return caller_of(crash) if OTHER_BUILD.search(crash.message) else importer_of(crash)


def owner_of(caller: str, provider: str, *, restored: bool, plug_in: bool) -> str:
    """The caller, which chose to rely on it. But the provider, if a later release of that has
    it again, or if it is itself a plug-in of the caller."""
    return provider if restored or plug_in else caller
