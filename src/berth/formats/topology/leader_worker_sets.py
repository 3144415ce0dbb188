"""How a LeaderWorkerSet divides each of its groups into subgroups."""

import hashlib
from collections.abc import Mapping

from berth.formats.topology.ranks import whole_number

PREFIX = "leaderworkerset.sigs.k8s.io/"
GROUP_INDEX, GROUP_KEY, SUBGROUP_KEY = (
    PREFIX + each for each in ("group-index", "group-key", "subgroup-key")
)
SIZE, SUBGROUP_SIZE, POLICY = ANNOTATIONS = tuple(
    PREFIX + each for each in ("size", "subgroup-size", "subgroup-policy-type")
)


def subgroup_of(worker: int, size: int, annotations: Mapping[str, str]) -> int | None:
    """The leader, whose index is 0, may be in none, or one too many in the first."""
    if not worker:
        return None if annotations.get(POLICY) == "LeaderExcluded" else 0
    pods = whole_number(annotations.get(SIZE)) or 0
    return (worker - 1 if pods % size == 1 else worker) // size


def key_of(outer: str, name: str) -> str:
    """Of a group or subgroup, as its webhook makes it, so that a new pod joins those that run."""
    text = f"{outer}/{name}".encode(errors="replace")
    return hashlib.sha1(text, usedforsecurity=False).hexdigest()


def subgroup_labels(leader: str, worker: int, annotations: Mapping[str, str]) -> dict[str, str]:
    size = whole_number(annotations.get(SUBGROUP_SIZE))
    if not size or (index := subgroup_of(worker, size, annotations)) is None:
        return {}
    return {PREFIX + "subgroup-index": str(index), SUBGROUP_KEY: key_of(leader, str(index))}
