"""The network's levels, such as blocks and racks, and the constraints that name them."""

import re

from berth.model.frozen import EMPTY, FrozenMap, Value
from berth.model.objects import ClusterObject, Named
from berth.model.patterns import Pattern
from berth.model.selectors import Selector

ANY_TREE = ""
HYPER_NODES = "HyperNodes"
"""The name of the tree that Volcano's objects form. No object's name has a capital."""

CLIQUE = "nvidia.com/gpu.clique"
ZONES = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone")
WELL_KNOWN_LEVELS = (
    *ZONES,
    *(f"cloud.google.com/gce-topology-{each}" for each in ("block", "subblock")),
    *(f"topology.k8s.aws/network-node-layer-{each}" for each in (1, 2, 3, 4)),
    "topology.k8s.aws/ultraserver-id",
    *(f"oci.oraclecloud.com/host.{each}" for each in ("network_block_id", "rack_id")),
    *("ib/pkey", "ib/torset"),
    *(f"fabric.topograph.run/tier-{each}" for each in reversed(range(8))),
    *(
        f"network.topology.nvidia.com/{each}"
        for each in ("datacenter", "core", "spine", "block", "leaf", "accelerator")
    ),
    *(f"accelerator.topograph.run/{each}" for each in ("domain", "sub-domain")),
    CLIQUE,
)
"""The clouds' and NVIDIA's node labels. Those of one source are listed widest first."""


class Topology(ClusterObject, frozen=True):
    """Kueue's or KAI's list of levels."""

    source: str
    """The system whose object it is."""
    name: str
    levels: tuple[str, ...]
    """Node labels, widest first."""
    aliases: FrozenMap[str] = EMPTY
    """The label for which each stands."""

    @property
    def key(self) -> tuple[str, str]:
        return self.source, self.name


class MemberSelector(Value, frozen=True):
    """Matches what has one of these names, or matches one of the rest."""

    names: tuple[str, ...] = ()
    patterns: tuple[Pattern, ...] = ()
    labels: tuple[Selector, ...] = ()


class HyperNode(Named, frozen=True):
    """One of Volcano's domains. A lower tier is a tighter one."""

    tier: int
    tier_name: str = ""
    nodes: MemberSelector = MemberSelector()
    children: MemberSelector = MemberSelector()


class TopologyConstraint(Value, frozen=True):
    """The members of a gang that have an equal one go to one domain of a level."""

    key: str
    """A node label or its alias; in `HYPER_NODES`, a tier's number or name."""
    required: bool
    group: str = ""
    """Sets apart the members that may take another domain: a pod set, a subgroup, a slice."""
    tree: str | None = None
    """The Topology in which a domain is the whole path of labels down to this one.

    With `ANY_TREE`, the first that has the level, if any does. With None, only the label counts.
    """
    across_gangs: bool = False
    """All pods of the namespace that have it share the domain, whichever gang they are in."""


Constraints = tuple[TopologyConstraint, ...]
"""From the largest set of pods to the smallest."""


def level_word(key: str) -> str:
    """`block` for `example.com/topology-block`."""
    if key.isdecimal():
        return f"tier-{key} HyperNode"
    word = re.split(r"/|\.|topology-|network[-_](?:node-)?", key)[-1]
    word = re.sub(r"[-_]id$", "", word) or key
    return "node" if word == "hostname" else f"{word} domain" if word[-1:].isdecimal() else word
