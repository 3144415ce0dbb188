"""The daemon's SQLite file. One that is newer, damaged or not Berth's is never written to."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from berth.host.jobs.values import HostError
from berth.host.storage.migrations import MIGRATIONS

T = TypeVar("T")


def as_json(record: msgspec.Struct) -> str:
    """Records are text, so that a migration can rewrite them with SQLite's JSON functions."""
    return msgspec.json.encode(record).decode()


class Database:
    """Opens and migrates the file, under the daemon's lock. Every failure is a `HostError`."""

    def __init__(self, path: Path, migrations: Sequence[str] = MIGRATIONS) -> None:
        self._path = path.absolute()
        with self._explained(), ExitStack() as on_failure:
            version = self._checked_version(len(migrations))
            self.is_new = version == 0
            self._db = sqlite3.connect(path, isolation_level=None)
            on_failure.callback(self._db.close)
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")  # WAL then works on NFS too.
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            if pending := migrations[version:]:
                steps = "BEGIN", *pending, f"PRAGMA user_version = {len(migrations)}", "COMMIT"
                self._db.executescript(";\n".join(steps))
            self._db.execute("PRAGMA foreign_keys = ON")  # Only now: a migration may swap tables.
            on_failure.pop_all()

    def close(self) -> None:
        self._db.close()

    def select(self, query: str, *values: object) -> list[Any]:
        with self._explained():
            return self._db.execute(f"SELECT {query}", values).fetchall()

    def decode(self, text: str, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(text, type=shape)
        except (msgspec.DecodeError, TypeError) as error:
            raise self.damaged(f"a record of the kind {shape.__name__}: {error}") from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._explained(), self._db:
            self._db.execute("BEGIN")
            yield self._db

    def damaged(self, why: object) -> HostError:
        return HostError(
            f"{self._path} is damaged ({why}), and is left as it is;"
            f" restore it, or move {self._path.name}* away to start with no jobs or claims"
        )

    def _checked_version(self, latest: int) -> int:
        path = self._path
        if not _size(path):
            if _size(path.with_name(f"{path.name}-wal")):  # SQLite would delete it.
                raise self.damaged("only its write-ahead log is there")
            return 0
        # A connection that can write folds the write-ahead log into the file as it closes. Only
        # a crash while the file was being created leaves a rollback journal, which needs one.
        mode = "rw" if _size(path.with_name(f"{path.name}-journal")) else "ro"
        with closing(sqlite3.connect(f"{path.as_uri()}?mode={mode}&vfs=unix-none", uri=True)) as db:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            version: int = db.execute("PRAGMA user_version").fetchone()[0]
            if version > latest:
                raise HostError(
                    f"{path} has version {version}, from a newer Berth, and is left as it is;"
                    f" this one reads up to version {latest}, so upgrade it"
                )
            if (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise self.damaged(verdict.splitlines()[-1])
            if version < 1 and db.execute("SELECT 1 FROM sqlite_master").fetchone():
                raise self.damaged("it has tables, but no version")
            return max(version, 0)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise HostError(f"{self._path} cannot be used: {error}") from None
        except sqlite3.DatabaseError as error:
            raise self.damaged(error) from None


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
