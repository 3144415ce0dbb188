"""The preferred forms of the rules. Each says how well the pod likes each node, or None."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from berth.fit.claims.catalog import claims_of
from berth.fit.cluster import Cluster
from berth.fit.columns import Floats, Mask
from berth.fit.gangs import groups_of
from berth.model.frozen import of_type
from berth.model.pod import Pod
from berth.model.resources import Resources, is_accelerator
from berth.model.shares import Shares


def untainted(cluster: Cluster, pod: Pod) -> Floats | None:
    taints = cluster.taints.discouragement[pod.demand.tolerations]
    return None if taints is None else -taints


def preferred_nodes(cluster: Cluster, pod: Pod) -> Floats | None:
    if pod.demand.node_affinity is None or not pod.demand.node_affinity.preferred:
        return None
    liking = np.zeros(cluster.table.width)
    for weight, term in pod.demand.node_affinity.preferred:
        liking += cluster.labels.matching[term] * weight
    return liking


def preferred_neighbours(cluster: Cluster, pod: Pod) -> Floats | None:
    if not (pulls := cluster.affinity.pulls(pod.demand)):
        return None
    liking = np.zeros(cluster.table.width)
    for weight, neighbours in pulls:
        liking += neighbours * weight
    return liking


def even_spread(cluster: Cluster, pod: Pod) -> Floats | None:
    if not pod.demand.spread or not (crowding := cluster.spread.crowding(pod.demand)):
        return None
    liking = np.zeros(cluster.table.width)
    for pods, labelled in crowding:
        # A node outside every domain ranks below the fullest one.
        liking -= np.where(labelled, pods, pods.max() + 1)
    return liking


def near_its_gang(cluster: Cluster, pod: Pod) -> Floats | None:
    member = pod.membership
    if member is None or not (members := cluster.gangs.on_nodes.get((pod.namespace, member.gang))):
        return None
    if not wants_neighbours(pod):
        return None
    tree = cluster.network.tree(member.topology, members.array(cluster.table.width) > 0)
    homes = (cluster.gangs.home(it) for it in groups_of(pod) if not it.topology.required)
    shared = [home for home in homes if home is not None]
    shared += cluster.gangs.spanned(pod, tree) if tree.levels else ()
    # Steep enough that one level nearer outweighs the policy.
    return 4.0 ** np.sum(shared, axis=0) if shared else None


def well_aligned(cluster: Cluster, pod: Pod) -> Floats | None:
    misalignment = cluster.cpus.misalignment(pod) if pod.details else None
    return None if misalignment is None else -misalignment


def in_used_groups(cluster: Cluster, pod: Pod) -> Floats | None:
    if (need := cluster.fractions.need(pod)) is None:
        return None
    return (cluster.fractions.joinable(need) > 0).astype(np.float64)


# kube-scheduler's weights, beside 1 for the policy itself. KAI ranks its own between the two.
PREFERENCES = (
    (3, untainted),
    (2, preferred_nodes),
    (2, preferred_neighbours),
    (2, even_spread),
    (2, near_its_gang),
    (2, well_aligned),
    (1.5, in_used_groups),
)

_MOST_LIKINGS = 3


def best_liked(cluster: Cluster, pod: Pod, nodes: Mask) -> Iterator[Mask]:
    """Growing parts of the nodes, by what the pod itself prefers. The last is all of them."""
    liking = np.zeros(cluster.table.width)
    for weight, preference in PREFERENCES:
        if preference is not near_its_gang and (each := preference(cluster, pod)) is not None:
            liking += each * (weight / (np.ptp(each[nodes]) or 1))
    for least in np.unique(liking[nodes])[:0:-1][:_MOST_LIKINGS] if liking.any() else ():
        yield nodes & (liking >= least)
    yield nodes


def uses_accelerators(pod: Pod) -> bool:
    has_devices = bool(pod.details) and (of_type(Shares, pod.details) is not None or claims_of(pod))
    return bool(has_devices) or _counts_accelerators(pod.demand.resources)


def wants_neighbours(pod: Pod) -> bool:
    """It has asked for that, or uses accelerators and has not asked to be kept apart."""
    if pod.membership and pod.membership.topology:
        return True
    affinity = pod.demand.pod_affinity
    shuns = affinity and any(weight < 0 for weight, _ in affinity.preferred)
    return uses_accelerators(pod) and not (shuns or pod.demand.spread)


@lru_cache(maxsize=4096)
def _counts_accelerators(resources: Resources) -> bool:
    return any(map(is_accelerator, resources))
