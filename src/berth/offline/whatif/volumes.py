"""What storage drivers and controllers would do in a plan's what-if cluster."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from berth.engine.api import Engine, ObjectGone
from berth.fit.volumes.needs import volumes_of
from berth.model.frozen import all_of
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.selectors import Selector
from berth.model.volumes import Attachment, NodeDrivers, StoragePool, VolumeClaim


def after_leaving(
    cluster_objects: Iterable[ClusterObject], pods: Collection[str], gone: Iterable[Pod]
) -> list[ClusterObject]:
    """The claims that `pods` own go with them, and the volumes of those `gone` are detached."""
    cluster_objects = list(cluster_objects)
    volumes = {claim.key: claim.volume for claim in all_of(VolumeClaim, cluster_objects)}
    detached = {
        (pod.node, volumes.get((pod.namespace, each.claim_name(pod.name))))
        for pod in gone
        for each in volumes_of(pod)
    }

    def goes(each: ClusterObject) -> bool:
        if isinstance(each, Attachment):
            return (each.node, each.volume) in detached
        return isinstance(each, VolumeClaim) and each.owner in pods

    return [each for each in cluster_objects if not goes(each)]


def releases(engine: Engine, pod: str) -> list[ObjectGone]:
    """The attachments that would go after a bound pod's deletion."""
    ledger, held = engine.cluster.volumes, engine.cache.assignments[pod]
    grant = held.grant(ledger)
    return [
        ObjectGone(Attachment, attachment.key)
        for use in (grant.uses if grant else ())
        for attachment in ledger.bindings.attachments_of(use.key, held.node)
    ]


def cloned(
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
