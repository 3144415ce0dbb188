"""Which jobs a command is about: by id or range, and by user, name and state."""

import re
from fnmatch import fnmatchcase
from typing import get_args

from msgspec import Struct

from berth.host.jobs.values import EndState, JobRef

OPEN_STATES = ("waiting", "held", "running")
STATES = (*OPEN_STATES, *get_args(EndState))
"""`waiting` includes `held`."""

_RANGE = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,18}))?(?:-([0-9]{1,18}))?")


class JobRange(Struct, frozen=True):
    """`12`, `12.3`, the jobs `10-20`, or the tasks `12.3-9`."""

    first: JobRef
    last: int | None = None

    @classmethod
    def parse(cls, text: str) -> "JobRange":
        if found := _RANGE.fullmatch(text):
            job, task, last = (None if each is None else int(each) for each in found.groups())
            if job is not None and (last is None or last >= (job if task is None else task)):
                return cls(JobRef(job, task), last)
        raise ValueError(
            f'"{text}" is not a job, such as 12, a task of one, such as 12.3,'
            " or a range, such as 10-20 or 12.3-9"
        )

    def has_job(self, job: int) -> bool:
        first, task = self.first
        return first <= job <= (self.last if task is None and self.last is not None else first)

    def has_task(self, index: int | None) -> bool:
        """Of a job that it has."""
        if (first := self.first.task) is None:
            return True
        return index is not None and first <= index <= (self.last or first)


class Selection(Struct, frozen=True, omit_defaults=True):
    """A job must match one entry of each field that has any. Users and names may be patterns."""

    ranges: tuple[JobRange, ...] = ()
    users: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    states: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.ranges or self.users or self.names or self.states)

    @classmethod
    def of(cls, *refs: JobRef) -> "Selection":
        return cls(tuple(map(JobRange, refs)))

    def has_job(self, job: int, user: str, name: str) -> bool:
        is_named = not self.ranges or any(each.has_job(job) for each in self.ranges)
        return is_named and self.describes(user, name)

    def describes(self, user: str, name: str) -> bool:
        return _matches(user, self.users) and _matches(name, self.names)

    def has_state(self, state: str) -> bool:
        also = {"held": "waiting", "stopping": "running"}.get(state)
        return not self.states or state in self.states or also in self.states

    def task_ranges(self, job: int) -> list[JobRange]:
        """Empty if it has the whole job."""
        own = [each for each in self.ranges if each.has_job(job)]
        return [] if any(each.first.task is None for each in own) else own

    def has_task(self, ref: JobRef, state: str) -> bool:
        """Of a job that it has."""
        ranges = self.task_ranges(ref.job)
        return self.has_state(state) and (not ranges or any(it.has_task(ref.task) for it in ranges))


def _matches(text: str, patterns: tuple[str, ...]) -> bool:
    return not patterns or text in patterns or any(fnmatchcase(text, each) for each in patterns)
