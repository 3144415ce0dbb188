"""What limits the copies of a need for volumes. The need is an `anonymous` one."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

from berth.fit.capacity import Capacity, Colocation, Limit, Order, cluster_wide
from berth.fit.volumes.bindings import Bindings
from berth.fit.volumes.limits import UNREGISTERED
from berth.fit.volumes.needs import NO_NAME, Need, asks_of, class_of
from berth.fit.volumes.reach import Reaches
from berth.model.frozen import of_type
from berth.model.pod import Pod
from berth.model.volumes import MANY_NODES, ONE_POD, Disk, Use, VolumeGrant


def add_limits(bindings: Bindings, reaches: Reaches, need: Need, capacity: Capacity) -> None:
    capacity.exact &= not (need.unbound or need.disks or need.exclusive)
    if need.rejections:
        capacity.nodes[:] = False
    for _, uid, _ in need.rivals:
        capacity.needs_clear(cluster_wide((ONE_POD, uid), 0, -1, partial(_is, uid)))
    for pin in need.pins:
        capacity.nodes &= reaches[pin.reach]
    for use in (*(pin.use for pin in need.pins), *(use for each in need.unbound for use in each)):
        if use.key != NO_NAME and use.ask and ONE_POD in use.ask.modes:
            capacity.shared.append(cluster_wide((ONE_POD, use.key), 1, 1))
    for uses in need.unbound:
        _add_supply(bindings, reaches, uses, capacity)
    for disks in need.disks:
        _add_attachments(bindings, disks, capacity)


def _add_supply(
    bindings: Bindings, reaches: Reaches, uses: tuple[Use, ...], capacity: Capacity
) -> None:
    supply = bindings.supplies[class_of(uses)]
    own = tuple(use for use in uses if use.key == NO_NAME)
    # The first to come places a shared claim, or takes a volume while the next has one made.
    if own != uses or (supply.provisions and supply.has_volumes):
        capacity.depends_on_order(Order.ANYWHERE)
    capacity.nodes &= supply.passing(asks_of(own))
    for ask, count in Counter(asks_of(own)).items():
        capacity.shared.append(cluster_wide(ask, count, supply.in_all(ask)))
    for use in uses if not supply.has_volumes else ():
        if use.key != NO_NAME and use.ask and MANY_NODES.isdisjoint(use.ask.modes):
            capacity.nodes &= supply.passing((use.ask,))
            capacity.colocations.append(Colocation(use.key, reaches.table.names.of_node))


def _add_attachments(bindings: Bindings, disks: tuple[Disk, ...], capacity: Capacity) -> None:
    limit = bindings.limits[disks[0].driver]
    tally = limit.after(disks)
    capacity.nodes &= tally.limit != UNREGISTERED
    capacity.needs_leaving(disks, tally.attached > tally.limit, VolumeGrant)
    if own := sum(disk.handle == NO_NAME for disk in disks):
        capacity.limits.append(Limit(limit, own, limit.free, _volumes_held))


def _is(uid: str, pod: Pod, *_: object) -> bool:
    return pod.uid == uid


def _volumes_held(_: Pod, grants: Iterable[object], __: int) -> float:
    grant = of_type(VolumeGrant, grants)
    return len(grant.uses) + len(grant.inline) if grant else 0
