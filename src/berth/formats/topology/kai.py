"""KAI's placement of a workload, of its segments, and of a PodGroup's nested subgroups."""

from collections.abc import Mapping, Sequence

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.placement import Unknown
from berth.formats.topology import leader_worker_sets
from berth.formats.topology.ranks import WORKER_INDEX, whole_number
from berth.model.frozen import FrozenMap
from berth.model.topology import Constraints, TopologyConstraint

_KAI = "kai.scheduler/"
TOPOLOGY, SEGMENT_SIZE = _KAI + "topology", _KAI + "segment-size"
_PLACEMENT, _OF_SEGMENTS = (
    tuple(f"{_KAI}{prefix}topology-{each}-placement" for each in ("required", "preferred"))
    for prefix in ("", "segment-")
)
WORKLOAD_ANNOTATIONS = (TOPOLOGY, *_PLACEMENT)
SEGMENT_ANNOTATIONS = (TOPOLOGY, SEGMENT_SIZE, *_OF_SEGMENTS)
MOST_NESTED = 32


class Placement(schema.Fields, frozen=True):
    """The levels within which KAI must, and should, place some pods."""

    topology: str | None = None
    required_topology_level: str | None = None
    preferred_topology_level: str | None = None


def constraints(written: Placement | None, group: str = "") -> Constraints:
    """KAI ignores levels that come without the name of a Topology."""
    if not (written and written.topology):
        return ()
    levels = (written.required_topology_level, True), (written.preferred_topology_level, False)
    return tuple(
        TopologyConstraint(key, required, group, written.topology)
        for key, required in levels
        if key
    )


def _placement(
    annotations: Mapping[str, str], keys: Sequence[str], warnings: list[str]
) -> Placement:
    if not annotations.get(TOPOLOGY):
        warnings += (f"{key} is ignored without {TOPOLOGY}" for key in keys if key in annotations)
    return Placement(annotations.get(TOPOLOGY), *map(annotations.get, keys))


def annotated(annotations: Mapping[str, str], group: str, warnings: list[str]) -> Constraints:
    return constraints(_placement(annotations, _PLACEMENT, warnings), group)


def segment(
    metadata: schema.Metadata, pod_set: str, rank: int | None, warnings: list[str]
) -> Constraints | None:
    """None if only the rank, which is lacking, would tell."""
    annotations, labels = schema.strings(metadata.annotations), metadata.labels or {}
    placement = _placement(annotations, _OF_SEGMENTS, warnings)
    if not constraints(placement):
        return ()
    stated = annotations.get(leader_worker_sets.SUBGROUP_SIZE) or annotations.get(SEGMENT_SIZE)
    if not (size := whole_number(stated)):
        warnings.append(f"its segments are ignored, as {SEGMENT_SIZE} is no positive number")
        return ()
    if (worker := whole_number(labels.get(WORKER_INDEX))) is not None:
        index = leader_worker_sets.subgroup_of(worker, size, annotations)
        return () if index is None else constraints(placement, f"segment {index}")
    if rank is None:
        return None
    return constraints(placement, f"{pod_set} segment {rank // size}".lstrip())


class SubGroup(schema.Named, frozen=True):
    """One role of a PodGroup, or the parent of some."""

    min_member: schema.Int32 | None = None
    min_sub_group: schema.Int32 | None = None
    parent: str | None = None
    topology_constraint: Placement | None = None


def by_role(written: Sequence[SubGroup]) -> FrozenMap[Constraints]:
    """Each subgroup's own constraints, after its ancestors'. Raises `Unknown`."""
    groups, found = {each.name or "": each for each in written}, {}
    for name, group in groups.items():
        chain = constraints(group.topology_constraint, name)
        for _ in range(MOST_NESTED):
            if not group.parent:
                break
            if group.parent not in groups:
                raise Unknown("a subgroup whose parent does not exist")
            group = groups[group.parent]
            chain = constraints(group.topology_constraint, group.name or "") + chain
        else:
            raise Unknown(f"subgroups in a cycle, or more than {MOST_NESTED} deep")
        if chain:
            found[name] = chain
    return FrozenMap(found)
