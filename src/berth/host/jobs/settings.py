"""What `berth limits` and `berth config` set. It is stored: see `storage.migrations`."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import astuple

EVERYONE = "*"

_Amount = Annotated[int, Meta(ge=0, le=2**60)]
_Seconds = Annotated[float, Meta(ge=0, le=2**60)]


class Caps(Struct, frozen=True, omit_defaults=True):
    """The most that one user's running jobs hold together. None is no limit."""

    gpus: _Amount | None = None
    cpus: _Amount | None = None
    memory: _Amount | None = None
    jobs: _Amount | None = None


class Settings(Struct, frozen=True, omit_defaults=True):
    """A time of 0 is no limit."""

    caps: dict[str, Caps] = {}
    """By user."""
    default_time: _Seconds = 0
    max_time: _Seconds = 0
    kept_seconds: _Seconds = 30 * 24 * 3600
    kept_jobs: _Amount = 10_000
    partitions: tuple[str, ...] = ()
    """Names for the whole machine."""

    def caps_of(self, user: str) -> Caps:
        """Their own, and otherwise everyone's."""
        own, common = (astuple(self.caps.get(each, Caps())) for each in (user, EVERYONE))
        return Caps(*(b if a is None else a for a, b in zip(own, common, strict=True)))
