"""New nodes like an existing one, with the daemons, devices and storage that they would have."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import count, islice

from msgspec.structs import replace

from berth.model.cards import Cards
from berth.model.claims import Claim
from berth.model.cpus import Report, StaleAgent
from berth.model.devices import Slice
from berth.model.frozen import FrozenMap, all_of
from berth.model.node import HOSTNAME_LABEL, Node
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.selectors import Selector
from berth.model.volumes import Attachment, NodeDrivers, StoragePool

_PASSING_TAINTS = ("node.kubernetes.io/", "ToBeDeletedBy", "DeletionCandidateOf")
"""They tell of one machine's state, which a new machine does not share."""


def copies(model: Node, how_many: int, taken: Container[str]) -> list[Node]:
    like = model.name
    taints = tuple(taint for taint in model.taints if not taint.key.startswith(_PASSING_TAINTS))
    details = tuple(detail for detail in model.details if not isinstance(detail, Report))
    model = replace(model, taints=taints, cordoned=False)
    # Storage drivers name a node in labels of their own, and a copy must not reach its disks.
    naming = [HOSTNAME_LABEL, *(key for key, value in model.labels.items() if value == like)]
    names = (name for number in count(1) if (name := f"{like}-new-{number}") not in taken)
    return [
        replace(
            model,
            name=name,
            labels=FrozenMap({**model.labels, **dict.fromkeys(naming, name)}),
            details=tuple(d.copied_to(name) if isinstance(d, Cards) else d for d in details),
        )
        for name in islice(names, how_many)
    ]


def copied_daemons(daemons: Sequence[Pod], nodes: Iterable[Node]) -> list[Pod]:
    return [
        replace(pod, uid=f"{pod.uid} {node.name}", name=f"{pod.name}-{node.name}", node=node.name)
        for node in nodes
        for pod in daemons
    ]


def copied_objects(
    cluster_objects: Sequence[ClusterObject], like: str, nodes: Sequence[Node]
) -> list[ClusterObject]:
    names = [node.name for node in nodes]
    return [*_slices(cluster_objects, like, names), *_storage(cluster_objects, like, names)]


def bearing_on(
    cluster_objects: Iterable[ClusterObject], nodes: Container[str]
) -> list[ClusterObject]:
    """Without those that are only about other nodes."""
    near = [each for each in cluster_objects if not _is_far(each, nodes)]
    pools = {(each.driver, each.pool) for each in all_of(Slice, near)}

    def holds_far_devices(each: ClusterObject) -> bool:
        results = each.allocation.results if isinstance(each, Claim) and each.allocation else ()
        return bool(results) and pools.isdisjoint(it.device[:2] for it in results)

    return [each for each in near if not holds_far_devices(each)]


def _is_far(each: ClusterObject, nodes: Container[str]) -> bool:
    if isinstance(each, Slice):
        return isinstance(each.reach, str) and each.reach not in nodes
    return isinstance(each, NodeDrivers | Attachment | StaleAgent) and each.node not in nodes


def _slices(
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


def _storage(
    cluster_objects: Iterable[ClusterObject], like: str, nodes: Sequence[str]
) -> Iterator[ClusterObject]:
    """Each new node has the drivers of `like`, and pools of its own like those local to that."""
    for each in cluster_objects:
        if isinstance(each, NodeDrivers) and each.node == like:
            yield from (replace(each, node=node) for node in nodes)
        elif isinstance(each, StoragePool) and _renamed(each.nodes, like, "") != each.nodes:
            for node in nodes:
                selector = _renamed(each.nodes, like, node)
                yield replace(each, name=f"{each.name} {node}", nodes=selector)


def _renamed(selector: Selector, old: str, new: str) -> Selector:
    return Selector(
        tuple(
            replace(each, values=(new,)) if (each.operator, each.values) == ("In", (old,)) else each
            for each in selector.requirements
        )
    )
