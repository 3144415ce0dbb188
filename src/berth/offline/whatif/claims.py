"""What drivers and the claim controller would do in a plan's what-if cluster."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from berth.engine.api import Engine, ObjectSeen
from berth.model.claims import Claim
from berth.model.devices import Slice
from berth.model.frozen import all_of
from berth.model.objects import ClusterObject


def after_leaving(
    cluster_objects: Iterable[ClusterObject], pods: Collection[str]
) -> list[ClusterObject]:
    """The objects once these pods have left their nodes."""
    return [
        cluster_object.without(pods) if isinstance(cluster_object, Claim) else cluster_object
        for cluster_object in cluster_objects
    ]


def releases(engine: Engine, pod: str) -> list[ObjectSeen]:
    """The changes to its claims that would follow a bound pod's deletion."""
    ledger = engine.cluster.claims
    grant = engine.cache.assignments[pod].grant(ledger)
    claims = (ledger.allocated.claims.get(each.key) for each in (grant.claims if grant else ()))
    return [ObjectSeen(claim.without({pod})) for claim in claims if claim]


def cloned_slices(
    cluster_objects: Iterable[ClusterObject], like: str, nodes: Sequence[str]
) -> Iterator[Slice]:
    """For each new node, pools of its own with the devices that are local to `like`."""
    slices = all_of(Slice, cluster_objects)
    newest: dict[tuple[str, str], int] = {}
    for each in sorted(slices, key=lambda each: each.generation):
        newest[each.driver, each.pool] = each.generation
    local = [
        each
        for each in slices
        if each.generation == newest[each.driver, each.pool]
        and (each.reach == like or any(device.reach == like for device in each.devices))
    ]
    sizes = Counter((each.driver, each.pool) for each in local)
    for node in nodes:
        for each in local:
            yield replace(
                each,
                name=f"{each.name} {node}",
                pool=node if each.pool == like else f"{each.pool}/{node}",
                slices_in_pool=sizes[each.driver, each.pool],
                reach=node,
                devices=tuple(replace(d, reach=node) for d in each.devices if d.reach == like),
            )
