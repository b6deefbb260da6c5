"""The ledger: every run that can be reused, as it ended. Verdicts are derived on reading.

A rerun is an `attempt` of its own, so a search that is repeated or resumed replays its reruns
too. Beside the runs it keeps memos: answers that are slow to work out and safe to lose.
"""

import contextlib
import json
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from knowngood.lab.runs import Run
from knowngood.model.digest import digest
from knowngood.model.errors import ToolError
from knowngood.model.progress import Progress

FORMAT = 1
_TABLES = f"""
CREATE TABLE IF NOT EXISTS runs (
    key TEXT, attempt INTEGER, probe TEXT, pins TEXT, run TEXT, written REAL, checksum TEXT,
    PRIMARY KEY (key, attempt)
);
CREATE TABLE IF NOT EXISTS memos (key TEXT PRIMARY KEY, value TEXT, expires REAL, checksum TEXT);
PRAGMA user_version = {FORMAT};
"""
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_UNJUDGED_SECONDS = 3600
"""How long "cannot judge" is believed. Its cause, such as a busy GPU, may pass."""
_UNFINISHED = "unfinished "
_UNFINISHED_SECONDS = 24 * 3600


def unfinished_key(search: str, key: str) -> str:
    """For a run that may have read more than its key holds. It serves only to resume `search`."""
    return f"{_UNFINISHED}{search} {key}"


@dataclass(frozen=True, slots=True)
class LedgerEntry:
    key: str
    attempt: int
    probe: str
    pins: str
    run: Run
    written: float


class Ledger:
    """Safe to share between threads and processes."""

    def __init__(self, path: Path, progress: Progress, fresh: bool = False) -> None:
        self._path, self._progress, self._fresh = path, progress, fresh
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def recall(self, key: str, attempt: int) -> Run | None:
        query = "SELECT run, written, checksum FROM runs WHERE key = ? AND attempt = ?"
        for text, written, checksum in () if self._fresh else self.execute(query, key, attempt):
            if checksum == digest(key, attempt, text):
                run = Run.of(json.loads(text))
                age = time.time() - written
                if key.startswith(_UNFINISHED) and (run.status == 125 or age > _UNFINISHED_SECONDS):
                    return None
                if run.status != 125 or age < _UNJUDGED_SECONDS:
                    return run
        return None

    def record(self, key: str, attempt: int, probe: str, pins: str, run: Run) -> None:
        self.keep(LedgerEntry(key, attempt, probe, pins, run, time.time()))

    def keep(self, entry: LedgerEntry) -> None:
        key, attempt, text = entry.key, entry.attempt, json.dumps(asdict(entry.run))
        row = key, attempt, entry.probe, entry.pins, text, entry.written, digest(key, attempt, text)
        self.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", *row)

    def finished(self, search: str) -> None:
        """Drop the runs that were kept to resume this search, and any that are too old for that."""
        statement = "DELETE FROM runs WHERE key GLOB ? AND (key GLOB ? OR written < ?)"
        own, oldest = unfinished_key(search, "*"), time.time() - _UNFINISHED_SECONDS
        self.execute(statement, f"{_UNFINISHED}*", own, oldest)

    def entries(self) -> Iterator[LedgerEntry]:
        """Those that are whole, oldest first, but for those of unfinished searches."""
        rows = self.execute("SELECT * FROM runs ORDER BY written")
        for key, attempt, probe, pins, text, written, checksum in rows:
            if checksum == digest(key, attempt, text) and not key.startswith(_UNFINISHED):
                yield LedgerEntry(key, attempt, probe, pins, Run.of(json.loads(text)), written)

    @contextlib.contextmanager
    def batch(self) -> Iterator[None]:
        """Many writes, with one wait for the disk."""
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
        except BaseException:
            self.close()
            raise
        if self._connection and self._connection.in_transaction:
            self.execute("COMMIT")

    def memo(self, parts: Sequence[object], seconds: float, compute: Callable[[], Any]) -> Any:
        """`compute()`, as JSON gives it back, from at most `seconds` ago."""
        key = digest(*parts)
        query = "SELECT value, checksum FROM memos WHERE key = ? AND expires > ?"
        reuse = seconds > 0 and not self._fresh
        for text, checksum in self.execute(query, key, time.time()) if reuse else ():
            if checksum == digest(key, text):
                return json.loads(text)
        text = json.dumps(compute())
        if seconds > 0:
            row = (key, text, time.time() + seconds, digest(key, text))
            self.execute("INSERT OR REPLACE INTO memos VALUES (?, ?, ?, ?)", *row)
        return json.loads(text)

    def usual_seconds(self, probe: str) -> float | None:
        """The median of the latest runs of a probe of this name, in any environment."""
        query = "SELECT key, attempt FROM runs WHERE probe = ? ORDER BY written DESC LIMIT 15"
        runs = filter(None, (self.recall(*row) for row in self.execute(query, probe)))
        seconds = sorted(run.seconds for run in runs if run.status == 0)
        return seconds[len(seconds) // 2] if seconds else None

    def count(self) -> int:
        return int(self.execute("SELECT count(*) FROM runs")[0][0])

    def forget_memos(self) -> None:
        self.execute("DELETE FROM memos")
        self.execute("VACUUM")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def execute(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            try:
                try:
                    return self._open().execute(statement, values).fetchall()
                except sqlite3.DatabaseError as error:
                    if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _DAMAGE:
                        raise
                except UnicodeDecodeError:  # SQLite's message quotes a damaged schema
                    pass
                self._set_aside()
                return self._open().execute(statement, values).fetchall()
            except sqlite3.Error as error:
                raise ToolError(
                    f"The ledger {self._path} can't be used: {error}.",
                    "Check that its disk has room and can be written, then run again to resume.",
                ) from None

    def _open(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = connection = sqlite3.connect(
                self._path, timeout=60, isolation_level=None, check_same_thread=False
            )
            connection.text_factory = lambda data: data.decode(errors="replace")
            (found,) = connection.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                self.close()
                raise ToolError(
                    f"The ledger {self._path} has format {found}, from a later knowngood.",
                    "Upgrade knowngood, or set KNOWNGOOD_CACHE_DIR to another folder.",
                )
            if found < FORMAT:
                connection.executescript(f"BEGIN IMMEDIATE; {_TABLES} COMMIT;")
        return self._connection

    def _set_aside(self) -> None:
        self.close()
        kept = self._path.with_name(f"{self._path.name}.damaged-{time.time_ns()}")
        with contextlib.suppress(FileNotFoundError):  # Another run saw it first.
            self._path.rename(kept)
        self._progress.say(f"The ledger was damaged. It is kept as {kept.name}; a new one starts.")
