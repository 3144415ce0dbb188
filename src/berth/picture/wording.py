"""One job's notes, grants and explanation, in words."""

import math
from collections.abc import Iterable, Iterator
from typing import Literal

from berth.engine.api import Explanation
from berth.fit.solver_jobs import UNDECIDED
from berth.model.claims import ClaimGrant
from berth.model.cpus import Pinning
from berth.model.cpusets import format_set
from berth.model.fractions import GroupGrant
from berth.model.objects import Allotment
from berth.model.pod import Pod
from berth.model.refusal import NOT_MODELLED, Reason
from berth.model.shares import ShareGrant
from berth.model.volumes import VolumeGrant
from berth.picture import values
from berth.picture.journal import Note

UNDECIDED_CODES = UNDECIDED.code, NOT_MODELLED, "DeviceBindingConditions"


def moment(time: float | None) -> float | None:
    """Input without timestamps has times of zero, or of infinity."""
    return time if time and math.isfinite(time) else None


def reasons(given: Iterable[Reason]) -> values.Reasons:
    return tuple(values.Reason(r.refusal.code, r.refusal.message, r.nodes) for r in given)


def event(pod: Pod, note: Note) -> values.Event:
    text = "; ".join(map(str, note.reasons)) or note.text
    if note.reasons and note.text:
        text += f". Start: {note.text}"
    name = "" if note.kind == "gang" else pod.name
    return values.Event(moment(note.time), name, note.kind, text, note.node, note.other)


def past(pod: Pod, story: Iterable[Note]) -> Iterator[values.Event]:
    """What a pod itself tells of the time before its notes."""
    kinds = {note.kind for note in story}
    if "arrived" not in kinds:
        yield values.Event(moment(pod.created), pod.name, "arrived")
    if pod.node and "bound" not in kinds:
        yield values.Event(moment(pod.started or pod.created), pod.name, "running", node=pod.node)


def verdict(given: Iterable[Reason]) -> Literal["waiting", "rejected", "undecided"]:
    """Of a pod without room."""
    refusals = [each.refusal for each in given]
    if any(each.final for each in refusals):
        return "rejected"
    return "undecided" if any(each.code in UNDECIDED_CODES for each in refusals) else "waiting"


def advice(pods: list[str], answer: Explanation, now: float) -> values.Advice:
    near, estimate = answer.nearest, answer.start
    return values.Advice(
        pods,
        reasons(answer.reasons),
        len(answer.fits),
        near.node if near else None,
        near.shortfalls if near else (),
        reasons(answer.notes),
        estimate.describe(now, None) if estimate and estimate.after else "",
        near is not None and not near.tried,
    )


def grants(allotments: Iterable[Allotment]) -> Iterator[str]:
    for allotment in allotments:
        match allotment:
            case ShareGrant():
                for allocation in allotment.allocations:
                    size = allocation.profile or f"{allocation.memory:,} MiB"
                    yield f"Card {allocation.card}: {size}" + f", cores {allocation.cores}" * bool(
                        allocation.cores
                    )
            case GroupGrant():
                for group in allotment.groups:
                    yield f"GPU group {group}: {allotment.percent}% of a card"
            case ClaimGrant():
                for claimed in allotment.claims:
                    for result in claimed.allocation.results if claimed.allocation else ():
                        yield f"Claim {claimed.entry}: {result.device}"
            case Pinning():
                for container, cpus in allotment.cpus.items():
                    yield f"CPUs of {container}: {format_set(cpus)}"
            case VolumeGrant():
                for use in allotment.uses:
                    yield f"Volume {use.key[1]}: {use.volume or 'to be provisioned'}"
