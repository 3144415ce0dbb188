"""The fewest nodes that a gang could start on, without a trial."""

import math
from collections import Counter

from berth.engine.pod_group import PodGroupState
from berth.fit.cluster import Cluster


def fewest_nodes(cluster: Cluster, gang: PodGroupState) -> int:
    """It may be too low, but never too high."""
    needed = gang.shortfall(cluster.gangs.with_room.get(gang.key, Counter()))[1]
    if needed < 2 or gang.has_templates or gang.is_ahead or needed > len(gang.members):
        return 1
    kinds, on_a_node = {pod.demand.resources for pod in gang.members.values()}, needed
    for name in next(iter(kinds)):
        least = min(kind.get(name, 0) for kind in kinds)
        if least and name not in cluster.extended.classes:
            largest = int(cluster.resources.supplies[name].offer.allocatable.max(initial=0))
            on_a_node = min(on_a_node, max(largest // least, 1))
    return math.ceil(needed / on_a_node)
