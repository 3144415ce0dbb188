"""The network's levels, such as blocks and racks, and the constraints that name them."""

import re
from collections.abc import Mapping

from berth.model.frozen import EMPTY, FrozenMap, Value
from berth.model.objects import ClusterObject, Named
from berth.model.patterns import Pattern
from berth.model.selectors import Selector
from berth.model.words import counted

ANY_TREE = ""
HYPER_NODES = "HyperNodes"
"""The name of the tree that Volcano's objects form. No object's name has a capital."""

CLIQUE = "nvidia.com/gpu.clique"
ZONES = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone")
WELL_KNOWN_LEVELS = (
    *((each,) for each in ZONES),
    tuple(f"cloud.google.com/gce-topology-{each}" for each in ("block", "subblock")),
    tuple(f"topology.k8s.aws/network-node-layer-{each}" for each in (1, 2, 3, 4)),
    ("topology.k8s.aws/ultraserver-id",),
    tuple(f"oci.oraclecloud.com/host.{each}" for each in ("network_block_id", "rack_id")),
    ("ib/pkey", "ib/torset"),
    tuple(f"fabric.topograph.run/tier-{each}" for each in reversed(range(8))),
    tuple(
        f"network.topology.nvidia.com/{each}"
        for each in ("datacenter", "core", "spine", "block", "leaf")
    ),
    ("network.topology.nvidia.com/accelerator",),
    tuple(f"accelerator.topograph.run/{each}" for each in ("domain", "sub-domain")),
    (CLIQUE,),
)
"""The clouds' and NVIDIA's node labels, in series. Each lies within the one before it."""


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

    With `ANY_TREE`, one that has the level, or else the label's well-known series. With None, only
    the label counts.
    """
    across_gangs: bool = False
    """All pods of the namespace that have it share the domain, whichever gang they are in."""


Constraints = tuple[TopologyConstraint, ...]
"""From the largest set of pods to the smallest."""


def joined(*parts: Constraints) -> Constraints:
    """Each once, and those of a whole gang first. Pods that say themselves how they share a
    level are not also held to one domain of it with other gangs."""
    given = dict.fromkeys(each for part in parts for each in part)
    if len(given) < 2:
        return tuple(given)
    own = {each.key for each in given if not each.across_gangs}
    kept = (each for each in given if not (each.across_gangs and each.key in own))
    return tuple(sorted(kept, key=lambda each: (bool(each.group), not each.across_gangs)))


class PodSetTopology(Value, frozen=True):
    """What one of Kueue's pod sets asks. With neither a level nor slices, it is unconstrained."""

    level: str = ""
    required: bool = False
    group: str = ""
    """Names a leader and its workers, which share the domain."""
    slices: tuple[tuple[str, int], ...] = ()
    """Levels and sizes, the widest first."""

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.level, *(level for level, _ in self.slices))))

    def of_all(self, pod_set: str, tree: str = ANY_TREE) -> Constraints:
        group = f"group {self.group}" if self.group else pod_set
        return (TopologyConstraint(self.level, self.required, group, tree),) if self.level else ()

    def of_slices(self, pod_set: str, rank: int | None, tree: str = ANY_TREE) -> Constraints:
        if rank is None:
            return ()
        return tuple(
            TopologyConstraint(level, True, f"{pod_set} slice {rank // size}".lstrip(), tree)
            for level, size in self.slices
        )


class Subgroups(Value, frozen=True):
    """Of the members that match, those with equal values of some labels form one subgroup."""

    name: str
    selector: Selector
    label_keys: tuple[str, ...]
    topology: Constraints = ()
    is_role: bool = False
    """Its members have its name as their role, so that it can have a minimum of its own."""

    def of(self, labels: Mapping[str, str]) -> str | None:
        """The name of a pod's subgroup, if it is in one of these."""
        values = [labels.get(key, "") for key in self.label_keys]
        is_in = values and all(values) and self.selector.matches(labels)
        return " ".join((self.name, *values)) if is_in else None


def level_word(key: str) -> str:
    """`block` for `example.com/topology-block`."""
    if key.isdecimal():
        return f"tier-{key} HyperNode"
    word = re.split(r"/|\.|topology-|network[-_](?:node-)?", key)[-1]
    word = re.sub(r"[-_]id$", "", word) or key
    return "node" if word == "hostname" else f"{word} domain" if word[-1:].isdecimal() else word


def span_words(span: Mapping[str, int]) -> str:
    """`1 block, 2 racks, 8 nodes`."""
    return ", ".join(counted(count, level_word(key)) for key, count in span.items())
