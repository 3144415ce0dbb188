"""What is under way: locks on nodes, volumes being bound, room being kept, and writes."""

from collections.abc import Iterable, Iterator

from berth.engine.api import Assignment, Engine, Kind
from berth.formats.hami.locks import Lock, Verdict, Who
from berth.model.volumes import VolumeGrant
from berth.model.words import counted
from berth.picture.values import Operation


def lock(node: str, held: Lock, owner: Who | None, verdict: Verdict) -> Operation:
    is_stuck = verdict is not Verdict.HELD
    state = f"{'to be cleared' if is_stuck else 'held'}: {verdict.value}"
    pod = str(owner) if owner else None
    return Operation("lock", held.kind.key, state, node, pod, held.since, is_stuck)


def volume_bindings(engine: Engine, placed: Assignment) -> Iterator[Operation]:
    """What must be done to a pod's claims before it can be bound."""
    ledger = engine.cluster.volumes
    grant: VolumeGrant | None = placed.grant(ledger)
    for use in grant.uses if grant else ():
        if not ((claim := ledger.bindings.claims.get(use.key)) and claim.bound):
            state = f"to be bound to {use.volume}" if use.volume else "to be provisioned"
            name = f"{placed.pod.namespace}/{use.key[1]}"
            yield Operation("volume", name, state, placed.node, placed.pod.full_name)


def holds(engine: Engine) -> Iterator[Operation]:
    for each in engine.reservations:
        if each.kind is Kind.NOMINATION:
            yield from _held("preemption", each.places.values(), len(each.waits_on), "leave")
        elif each.kind is Kind.BACKFILL:
            yield from _held("backfill", each.places.values(), len(each.waits_on), "end")


def _held(cause: str, places: Iterable[Assignment], awaited: int, verb: str) -> Iterator[Operation]:
    state = f"waits for {counted(awaited, 'pod')} to {verb}"
    return (Operation("hold", cause, state, each.node, each.pod.full_name) for each in places)
