"""`berth locks`: each node lock, judged as the scheduler would judge it."""

from collections.abc import Iterable, Iterator, Sequence

from berth.formats.documents import read
from berth.formats.files.inventory import Inventory
from berth.formats.hami.locks import Lock, Verdict, Who, survey
from berth.formats.kubernetes import schema
from berth.model.answers import Result
from berth.model.frozen import all_of
from berth.offline.arguments import Sources, collector_paused, flattened


class ListedLock(Result, frozen=True):
    """One row of `berth locks`."""

    node: str
    key: str
    value: str
    owner: str | None
    """As `namespace/name`; None if neither the lock nor a pod tells."""
    age_seconds: int | None
    """None if the value is malformed."""
    state: str
    """`held`, or else the reason for which the scheduler clears it."""
    why: str


class Locks(Result, frozen=True):
    """What `berth locks` reports."""

    locks: list[ListedLock]
    warnings: tuple[str, ...] = ()


def locks(sources: Iterable[Sources], now: float) -> Locks:
    warnings: list[str] = []
    with collector_paused():
        documents = read(flattened(sources), warn=lambda *it: warnings.append(": ".join(it)))
        objects = [entry.object for entry in Inventory(documents).entries.values()]
    listed = []
    for node, lock, who, verdict in judged(objects, now):
        age = None if lock.since is None else int(now - lock.since)
        owner, state = str(who) if who else None, (verdict.name.lower(), verdict.value)
        listed.append(ListedLock(node, lock.kind.key, lock.value, owner, age, *state))
    return Locks(sorted(listed, key=lambda each: (each.node, each.key)), tuple(warnings))


def judged(
    objects: Sequence[schema.Object], now: float
) -> Iterator[tuple[str, Lock, Who | None, Verdict]]:
    """Each lock, after its node's name."""
    pods = all_of(schema.Pod, objects)
    nodes = [each.metadata for each in objects if isinstance(each, schema.Node)]
    for node, lock, who, verdict in survey(nodes, pods, now, berth_runs=True):
        if verdict is Verdict.GONE and not pods:  # A dump of nodes alone cannot tell.
            verdict = Verdict.HELD
        yield node.name or "", lock, who, verdict
