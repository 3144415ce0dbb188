"""What a placed pod was given, as the fields of its result. Each kind of allotment has a row."""

from collections.abc import Callable, Iterable
from typing import Any

from berth.model.claims import ClaimGrant
from berth.model.cpus import Pinning
from berth.model.cpusets import format_set
from berth.model.objects import Allotment
from berth.model.quantities import from_millis
from berth.model.shares import ShareGrant
from berth.model.volumes import VolumeGrant
from berth.offline.results import CardShare, ClaimedDevice, MigInstance, Volume

Fields = dict[str, Any]
"""By the names in `PlannedPod`. Where two allotments fill one field, their tuples are joined."""


def _claims(grant: ClaimGrant) -> Fields:
    devices = []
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
            devices.append(entry)
    return {"devices": tuple(devices)}


def _cpus(pinning: Pinning) -> Fields:
    return {"cpus": {container: format_set(cpus) for container, cpus in pinning.cpus.items()}}


def _shares(share_grant: ShareGrant) -> Fields:
    devices = []
    for allocation in share_grant.allocations:
        entry = CardShare(
            container=allocation.container.name,
            device=allocation.card,
            memoryMiB=allocation.memory,
            cores=allocation.cores,
        )
        if span := allocation.span:
            entry["mig"] = MigInstance(profile=allocation.profile, start=span.start, size=span.size)
        devices.append(entry)
    return {"devices": tuple(devices)}


def _volumes(grant: VolumeGrant) -> Fields:
    return {"volumes": tuple(Volume(claim=u.key[1], volume=u.volume or None) for u in grant.uses)}


_ROWS: dict[type[Allotment], Callable[[Any], Fields]] = {
    ClaimGrant: _claims,
    Pinning: _cpus,
    ShareGrant: _shares,
    VolumeGrant: _volumes,
}


def result_fields(allotments: Iterable[Allotment]) -> Fields:
    fields: Fields = {}
    for allotment in allotments:
        row = _ROWS.get(type(allotment))
        for name, value in row(allotment).items() if row else ():
            fields[name] = fields[name] + value if name in fields else value
    return fields
