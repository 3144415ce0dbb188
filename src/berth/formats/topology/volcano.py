"""Volcano's `networkTopology`, as a field or as annotations, and its subgroups."""

from collections.abc import Mapping

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods import placement
from berth.model import go_text
from berth.model.selectors import EVERYTHING
from berth.model.topology import HYPER_NODES, Constraints, Subgroups, TopologyConstraint

_MODE, _TIER = ANNOTATIONS = (
    "volcano.sh/network-topology-mode",
    "volcano.sh/network-topology-highest-tier",
)
PARTITION = "volcano.sh/partition-id"
_LONGEST_TIER_NAME = 253


class NetworkTopology(schema.Fields, frozen=True):
    """The widest tier that some pods may span, or should."""

    mode: str | None = None
    highest_tier_allowed: schema.Int32 | None = None
    highest_tier_name: str | None = None


def constraints(written: NetworkTopology | None) -> Constraints:
    """Without a tier, even `hard` binds nothing."""
    if written is None:
        return ()
    number, name = written.highest_tier_allowed, written.highest_tier_name or ""
    tier = name[:_LONGEST_TIER_NAME] if number is None else str(number)
    is_hard = bool(tier) and written.mode != "soft"
    return (TopologyConstraint(tier or "1", is_hard, tree=HYPER_NODES),)


def annotated(annotations: Mapping[str, str], warnings: list[str]) -> Constraints:
    if _MODE not in annotations and _TIER not in annotations:
        return ()
    try:
        tier = go_text.integer(annotations[_TIER]) if _TIER in annotations else None
    except ValueError:
        warnings.append(f"{_TIER} is ignored, as it is no number")
        tier = None
    return constraints(NetworkTopology(annotations.get(_MODE, "").lower(), tier))


class SubGroupPolicy(schema.Named, frozen=True):
    """Divides some of a PodGroup's pods by the values of labels."""

    label_selector: schema.LabelSelector | None = None
    match_label_keys: tuple[str, ...] | None = None
    sub_group_size: schema.Int32 | None = None
    min_sub_groups: schema.Int32 | None = None
    network_topology: NetworkTopology | None = None

    @property
    def size(self) -> int:
        return max(self.sub_group_size or 1, 1)

    @property
    def least(self) -> int:
        """Pods, in all its subgroups."""
        return max(self.min_sub_groups or 0, 0) * self.size


def subgroups(policy: SubGroupPolicy, is_role: bool) -> Subgroups:
    """Raises `placement.Unknown`."""
    written = policy.label_selector
    return Subgroups(
        policy.name or "",
        placement.label_selector(written) if written else EVERYTHING,
        policy.match_label_keys or (),
        constraints(policy.network_topology),
        is_role,
    )
