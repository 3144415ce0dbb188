"""How long a pod will run at most: the shortest of its deadline, its annotation and its Job's."""

from typing import NamedTuple

from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.model.pod import Pod
from berth.model.times import duration

TIME_LIMIT = "berth/time-limit"
LONGEST = 2**31 - 1
"""Seconds, as for `activeDeadlineSeconds`."""


class Deadline(NamedTuple):
    """A Job's. All its pods end then, however late they started."""

    seconds: int
    since: float | None
    """When the Job started, in Unix time."""

    @classmethod
    def of(cls, seconds: int | None, since: schema.Time | None = None) -> "Deadline | None":
        if seconds is None or seconds <= 0:
            return None
        return cls(min(seconds, LONGEST), since.timestamp() if since else None)


def within(pod: Pod, deadline: Deadline) -> Pod:
    """A pod starts after its Job, so where either start is unknown the whole span is a bound."""
    left: float = deadline.seconds
    if pod.node and pod.started is not None and deadline.since is not None:
        left = max(left + deadline.since - pod.started, 0)
    return replace(pod, time_limit=left if pod.time_limit is None else min(left, pod.time_limit))


def time_limit(pod: schema.Pod) -> tuple[float | None, tuple[str, ...]]:
    """The limit in seconds, and a warning if the annotation is ignored."""
    deadline = pod.spec.active_deadline_seconds
    limit = min(deadline, LONGEST) if deadline and deadline > 0 else None
    if (text := (pod.metadata.annotations or {}).get(TIME_LIMIT)) is None:
        return limit, ()
    text = text.strip()
    try:
        stated = duration(f"{text}s" if text.isdigit() else text)
    except ValueError:
        return limit, (f'{TIME_LIMIT} is ignored: "{text:.40}" is no time such as 90m or 1:30:00',)
    return min(stated, limit or LONGEST), ()
