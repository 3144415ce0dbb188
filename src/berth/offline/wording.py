"""The engine's values, as results name them."""

from collections.abc import Iterable, Iterator
from typing import Any

from berth.engine.api import Estimate
from berth.model.answers import Start
from berth.model.claims import ClaimGrant
from berth.model.cpus import Pinning
from berth.model.cpusets import format_set
from berth.model.fractions import GroupGrant
from berth.model.objects import Allotment
from berth.model.pod import Pod
from berth.model.quantities import from_millis
from berth.model.shares import DeviceAllocation, ShareGrant
from berth.model.volumes import VolumeGrant
from berth.offline.results import CardShare, ClaimedDevice, MigInstance, Volume
from berth.queues.tree import Application


def workload_name(pod: Pod) -> str:
    return f"{pod.owner.kind}/{pod.owner.name}" if pod.owner else f"Pod/{pod.name}"


def gang_name(pod: Pod) -> str | None:
    return pod.membership.gang if pod.membership else None


def queue_name(application: Application) -> str | None:
    return None if application.refusal else application.path


def public_start(estimate: Estimate | None, now: float) -> Start | None:
    if estimate is None or estimate.after is None:
        return None
    time = estimate.start if estimate.is_known else None
    return Start(time, estimate.after.full_name, estimate.describe(now, None))


def _claimed_devices(grant: ClaimGrant) -> Iterator[ClaimedDevice]:
    for claimed in grant.claims:
        for result in claimed.allocation.results if claimed.allocation else ():
            driver, pool, name = result.device
            entry = ClaimedDevice(
                claim=claimed.entry, request=result.request, driver=driver, pool=pool, device=name
            )
            if result.admin:
                entry["adminAccess"] = True
            if result.share is not None:
                entry["consumedCapacity"] = {k: from_millis(n) for k, n in result.share.items()}
            yield entry


def _share(given: DeviceAllocation) -> CardShare:
    name = given.container.name
    entry = CardShare(container=name, device=given.card, memoryMiB=given.memory, cores=given.cores)
    if span := given.span:
        entry["mig"] = MigInstance(profile=given.profile, start=span.start, size=span.size)
    return entry


def result_fields(allotments: Iterable[Allotment]) -> dict[str, Any]:
    """What a placed pod was given, by the names in `PlannedPod`."""
    fields: dict[str, Any] = {"devices": ()}
    for each in allotments:
        match each:
            case ClaimGrant():
                fields["devices"] += tuple(_claimed_devices(each))
            case ShareGrant():
                fields["devices"] += tuple(map(_share, each.allocations))
            case GroupGrant():
                fields["gpu_groups"] = each.groups
            case Pinning():
                fields["cpus"] = {name: format_set(cpus) for name, cpus in each.cpus.items()}
            case VolumeGrant(uses=uses):
                fields["volumes"] = tuple(
                    Volume(claim=u.key[1], volume=u.volume or None) for u in uses
                )
    return fields
