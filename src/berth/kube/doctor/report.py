"""The answer of `berth doctor --cluster`."""

import msgspec

from berth.model.answers import Result


class Installed(msgspec.Struct, frozen=True):
    """Something that runs in the cluster."""

    name: str
    version: str | None
    where: str
    followed: str | None
    """What Berth makes of it. None if nothing."""


class MissingRight(msgspec.Struct, frozen=True):
    """One thing that a scheduler needs, and may not do."""

    who: str
    verb: str
    group: str
    resource: str
    namespace: str | None
    name: str | None
    purpose: str


class Conflict(msgspec.Struct, frozen=True):
    """Something that works against Berth, and how to end that."""

    code: str
    cause: str
    fix: str


class Checkup(Result, frozen=True):
    """The whole report."""

    installed: list[Installed]
    missing_rights: list[MissingRight]
    conflicts: list[Conflict]
    unchecked: list[str]
    """What the caller may not look at: kinds, by their plurals, and `rights`."""
    warnings: list[str]

    @property
    def is_healthy(self) -> bool:
        return not (self.missing_rights or self.conflicts)
