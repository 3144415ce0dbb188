"""The preferred forms of the rules. Each says how well the pod likes each node, or None."""

import numpy as np

from berth.fit.cluster import Cluster
from berth.fit.columns import Floats
from berth.fit.gangs import TopologyGroup
from berth.model.pod import Pod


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
    if member is None or member.topology is None or member.topology.required:
        return None
    home = cluster.gangs.home(TopologyGroup((pod.namespace, member.gang), member.topology))
    return None if home is None else home.astype(np.float64)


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
