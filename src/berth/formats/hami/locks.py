"""Node locks: their values, and what is to be done about each. No I/O, and no clock.

Kubelet's Allocate call names no pod. A plugin finds the pod through the node's lock, or as the
only one that still waits. So two pods must never await Allocate on one node, and that, rather than
the lock, is what lets a bind go ahead: plugins drop locks too early, and also leave them behind.
"""

import enum
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from berth.formats.hami import records
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import is_finished
from berth.model.shares import DeviceAllocation
from berth.model.vendors import DSMLU_LOCK, LOCKS, SHARED_LOCK, VENDORS, LockKind

NOTE = "berth/last-bind"
"""Written with a lock, as `time,namespace,name,uid`. It says what the lock's format cannot."""

_RFC3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_CLOCK_SKEW = 2.0
_LOCK_BY_STEM = {vendor.stem: vendor.lock for vendor in VENDORS}
_BLIND = {vendor.stem for vendor in VENDORS if vendor.unlocks_blindly}

Annotations = Mapping[str, str | None]


class Who(NamedTuple):
    """The pod that a lock names."""

    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Lock(NamedTuple):
    """One node lock, parsed."""

    kind: LockKind
    value: str
    since: float | None
    """Unix time. None if the value is malformed."""
    owner: Who | None = None
    uid: str = ""
    """The owner's, if Berth took the lock."""


class Claimant(NamedTuple):
    """An unfinished pod, as far as locks go."""

    who: Who
    uid: str
    node: str | None
    created: float = 0.0
    bound_at: float = 0.0
    awaits: frozenset[LockKind] = frozenset()
    """The locks of the plugins that have yet to serve it."""
    served: bool = False
    """It is known to need no lock any more. A pod with no record is neither this nor awaiting."""
    failed: bool = False
    took: frozenset[LockKind] = frozenset()
    """The locks that its records call for, served or not."""
    unlocks_blindly: bool = False
    """One of its plugins may remove a lock that is the next pod's by then."""
    findable: bool = False
    """A plugin that finds no lock may take it for the pod that waits, served or not."""

    @property
    def due(self) -> float:
        """When it is no longer waited for."""
        return self.bound_at + max((kind.expiry for kind in self.awaits), default=0)


class Verdict(enum.Enum):
    """Each but the first is a reason to clear the lock."""

    HELD = "its owner awaits its device plugin"
    MALFORMED = "its value is malformed"
    EXPIRED = "it has expired"
    GONE = "its owner is gone"
    FAILED = "its owner has failed"
    SERVED = "its owner has been served"
    ABANDONED = "its owner is not being bound here"


def take(kinds: Iterable[LockKind], who: Who, uid: str, now: float) -> dict[str, str | None]:
    """The annotations that take each of the locks, once."""
    time = f"{datetime.fromtimestamp(now, UTC):%Y-%m-%dT%H:%M:%SZ}"
    named = f"{time},{who.namespace},{who.name}"
    values = {kind.key: named if kind.names_owner else time for kind in kinds}
    return {**values, NOTE: f"{named},{uid}"}


def read_locks(annotations: Annotations) -> list[Lock]:
    note = (annotations.get(NOTE) or "").split(",")
    present = (kind for kind in LOCKS if kind.key in annotations)
    return [_lock(kind, annotations[kind.key] or "", note) for kind in present]


def _lock(kind: LockKind, value: str, note: list[str]) -> Lock:
    time, *owner = fields = value.split(",")
    since = _unix_time(time)
    if since is None or len(owner) not in (0, 2) or not all(map(_NAME.fullmatch, owner)):
        return Lock(kind, value, None)
    if len(note) == 4 and note[: len(fields)] == fields and all(map(_NAME.fullmatch, note[1:3])):
        return Lock(kind, value, since, Who(*note[1:3]), note[3])
    return Lock(kind, value, since, Who(*owner) if owner else None)


def _unix_time(text: str) -> float | None:
    try:
        return datetime.fromisoformat(text).timestamp() if _RFC3339.fullmatch(text) else None
    except ValueError:
        return None


def claimant(pod: schema.Pod) -> Claimant:
    metadata, status = pod.metadata, pod.status or schema.PodStatus()
    annotations = schema.strings(metadata.annotations)
    created = metadata.creation_timestamp.timestamp() if metadata.creation_timestamp else 0.0
    written = annotations.get(records.BIND_TIME) or annotations.get(records.CHOICE_TIME, "")
    failed = status.phase == "Failed" or annotations.get(records.BIND_PHASE) == "failed"
    # Kubelet calls Allocate for every container while it admits a pod, before it reports any.
    reported = status.container_statuses or status.init_container_statuses
    admitted = bool(reported or status.phase == "Running" or is_finished(pod))
    awaits = _unserved(annotations)
    stems = {match["stem"] for key in annotations if (match := records.RECORD.fullmatch(key))}
    return Claimant(
        Who(pod.namespace, pod.name),
        metadata.uid or "",
        pod.spec.node_name or None,
        created,
        int(written) if re.fullmatch("[0-9]{1,12}", written) else created,
        frozenset() if admitted or failed else awaits or frozenset(),
        served=admitted or awaits == frozenset(),
        failed=failed,
        took=frozenset(map(_lock_of, stems)),
        unlocks_blindly=not _BLIND.isdisjoint(stems),
        findable=status.phase == "Pending" and records.BIND_TIME in annotations and not failed,
    )


def _lock_of(stem: str) -> LockKind:
    return _LOCK_BY_STEM.get(stem, SHARED_LOCK)


def _unserved(annotations: dict[str, str]) -> frozenset[LockKind] | None:
    """None if the annotations say nothing of it."""
    given = waiting = 0
    recorded = False
    for key, value in annotations.items():
        if (match := records.RECORD.fullmatch(key)) and _lock_of(match["stem"]) is SHARED_LOCK:
            groups = sum("," in group for group in value.split(";"))
            if match["kind"] == "allocated":
                given += groups
            else:
                waiting, recorded = waiting + groups, True
    # Of several groups, the first plugin to finish may already write `success`.
    succeeded = annotations.get(records.BIND_PHASE) == "success"
    flags = {annotations[flag] for flag in records.DSMLU_FLAGS if flag in annotations}
    kinds = {
        SHARED_LOCK: waiting and not (succeeded and given <= 1),
        DSMLU_LOCK: flags == {"false"},
    }
    if not (recorded or succeeded or flags):
        return None
    return frozenset(kind for kind, awaited in kinds.items() if awaited)


def likely_owner(lock: Lock, pods: Iterable[Claimant]) -> Claimant | None:
    """Of a node's pods, the one that a lock without a name was taken for, if any shows it."""
    since = lock.since or 0.0
    candidates = [
        pod
        for pod in pods
        if lock.kind in pod.awaits or (lock.kind in pod.took and pod.bound_at >= since)
    ]
    return max(candidates, key=lambda pod: (lock.kind in pod.awaits, pod.bound_at), default=None)


def judge(lock: Lock, node: str, owner: Claimant | None, now: float, *, idle: bool) -> Verdict:
    """`owner` is the pod of the name in the lock, or else its likely owner.

    `idle` says that if it has no node, nobody is giving it this one.
    """
    expiry = lock.kind.expiry
    if lock.since is None or lock.since > now + expiry:
        return Verdict.MALFORMED
    if owner is None:
        verdict = Verdict.GONE if lock.owner else Verdict.HELD
    elif owner.uid != lock.uid if lock.uid else _is_namesake(lock, owner):
        verdict = Verdict.GONE
    elif owner.node != node:
        verdict = Verdict.ABANDONED if owner.node or idle else Verdict.HELD
    elif owner.failed:
        verdict = Verdict.FAILED
    elif owner.served or (owner.awaits and lock.kind not in owner.awaits):
        verdict = Verdict.SERVED
    else:
        verdict = Verdict.HELD
    return Verdict.EXPIRED if now - lock.since > expiry else verdict


def survey(
    nodes: Iterable[schema.Metadata], pods: Sequence[schema.Pod], now: float, *, berth_runs: bool
) -> Iterator[tuple[schema.Metadata, Lock, Who | None, Verdict]]:
    """Each lock of these nodes, with its owner if that can be told, and its verdict."""
    by_name = {(pod.metadata.namespace, pod.metadata.name): pod for pod in pods}
    annotated: dict[str | None, list[Claimant]] = defaultdict(list)
    for pod in pods:
        if records.NODE in (pod.metadata.annotations or ()):
            annotated[pod.spec.node_name].append(claimant(pod))
    for node in nodes:
        for lock in read_locks(node.annotations or {}):
            if lock.owner:
                owner = claimant(by_name[lock.owner]) if lock.owner in by_name else None
            else:
                owner = likely_owner(lock, annotated[node.name]) if lock.since else None
            idle = bool(lock.uid) and not berth_runs
            verdict = judge(lock, node.name or "", owner, now, idle=idle)
            yield node, lock, lock.owner or (owner.who if owner else None), verdict


def _is_namesake(lock: Lock, pod: Claimant) -> bool:
    """A pod that awaits its plugin needs the lock, whoever it was first taken for."""
    return not pod.awaits and pod.created > (lock.since or 0.0) + _CLOCK_SKEW


def is_unlocked_early(allocations: Iterable[DeviceAllocation]) -> bool:
    """The first of two plugins to finish releases their lock, and Ascend's after any container."""
    calls = {(s.vendor, s.container.position) for s in allocations if s.vendor.lock == SHARED_LOCK}
    vendors = {vendor for vendor, _ in calls}
    return len(vendors) > 1 or (len(calls) > 1 and vendors.pop().dialect == "vnpu")


def giving_up(pod: Claimant) -> dict[str, str | None]:
    """The annotations after which no plugin takes an overdue pod for the one that waits."""
    flags = records.DSMLU_FLAGS if DSMLU_LOCK in pod.awaits else ()
    return {records.BIND_PHASE: "failed", **dict.fromkeys(flags)}
