"""What storage drivers and controllers would do in a plan's what-if cluster."""

from collections.abc import Collection, Iterable

from berth.engine.api import Engine, ObjectGone
from berth.fit.volumes.needs import volumes_of
from berth.model.frozen import all_of
from berth.model.objects import ClusterObject
from berth.model.pod import Pod
from berth.model.volumes import Attachment, VolumeClaim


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
