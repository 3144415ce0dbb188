"""The queue for a driver that can attach only so many volumes to this machine.

A group of jobs gets all the attachments that it needs or none, in order of asking. Those that took
them one by one could each hold a few, and wait for the rest for ever. Most groups are one job.
"""

from collections.abc import Iterable, Iterator


class AttachQueue:
    """The jobs that wait for one driver's attachments. Volumes go by their ids."""

    def __init__(self) -> None:
        self.limit: int | None = None
        """0 if there is none. None until the driver has said."""
        self._waiting: dict[str, dict[str, set[str]]] = {}
        """By group, and then by job."""
        self._groups: dict[str, str] = {}
        self._granted: dict[str, set[str]] = {}

    def ask(self, job: str, volume: str, group: str) -> None:
        group = self._groups.setdefault(job, group)
        self._waiting.setdefault(group, {}).setdefault(job, set()).add(volume)

    def leave(self, job: str) -> None:
        self._granted.pop(job, None)
        if (group := self._groups.pop(job, None)) is not None:
            del self._waiting[group][job]
            if not self._waiting[group]:
                del self._waiting[group]

    def awaited_with(self, job: str) -> list[tuple[str, str]]:
        """Each job and volume of its group, while that waits."""
        return _pairs(self._waiting[self._groups[job]]) if job in self._groups else []

    def grant(self, attached: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Each job and volume whose turn has come."""
        if self.limit is None or not self._waiting:
            return
        taken = set(attached).union(*self._granted.values()) if self.limit else set()
        while self._waiting:
            group, jobs = next(iter(self._waiting.items()))
            volumes = set[str]().union(*jobs.values())
            if self.limit and not volumes <= taken and len(volumes | taken) > self.limit:
                return
            taken |= volumes
            for job, own in self._waiting.pop(group).items():
                del self._groups[job]
                self._granted.setdefault(job, set()).update(own)
            yield from _pairs(jobs)


def _pairs(jobs: dict[str, set[str]]) -> list[tuple[str, str]]:
    return [(job, volume) for job, volumes in jobs.items() for volume in volumes]
