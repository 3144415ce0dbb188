"""What every system reads of a pod alike."""

from collections.abc import Iterable

from berth.formats.kubernetes import schema


def first_of(metadata: schema.Metadata, keys: Iterable[tuple[str, str]]) -> str:
    """`keys` are pairs of `labels` or `annotations`, and a key in it."""
    for place, key in keys:
        marks: schema.StringMap | None = getattr(metadata, place)
        if marks and (value := marks.get(key)):
            return value
    return ""


def is_finished(pod: schema.Pod) -> bool:
    return pod.status is not None and pod.status.phase in ("Succeeded", "Failed")
