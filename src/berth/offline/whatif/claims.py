"""What drivers and the claim controller would do in a plan's what-if cluster."""

from collections.abc import Collection, Iterable

from berth.engine.api import Engine, ObjectSeen
from berth.model.claims import Claim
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
