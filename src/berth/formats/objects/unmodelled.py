"""The hard constraints that Berth cannot judge. A pod with one is never placed.

`tests/formats/published/` gives every published field, label and annotation a class, and fails
on one that has none. Those that are not yet modelled are here, or with the kind that has them.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from berth.formats.dialects.naming import KAI_GROUP
from berth.formats.kubernetes import schema
from berth.formats.topology import exclusive, leader_worker_sets
from berth.formats.topology.pod_sets import KUEUE
from berth.model.resources import Resources

NUMA_POLICY = "volcano.sh/numa-topology-policy"
KAI_GANG, KAI_POOL = "KAI's gang of ", "KAI's node pool "

_KAI = "kai.scheduler/"
_KOORDINATOR = "scheduling.koordinator.sh/"
_KOORDINATOR_GANG = "gang." + _KOORDINATOR

Marks = Mapping[str, str]
"""An object's labels and annotations together."""


class Constraint(NamedTuple):
    """A label or annotation that may forbid a placement, and how to tell that it does."""

    phrase: str
    """For the message. `{}` stands for the value."""
    is_hard: Callable[[str, Marks], bool] = lambda value, marks: True
    on_workloads: bool = False
    """It may stand on a workload or a pod group, for all of its pods."""
    by_webhook: bool = False
    """Its project's webhook turns it into affinity, so a stored pod can be judged."""


def _lacks_its_job(_: str, marks: Marks) -> bool:
    return exclusive.JOB_KEY not in marks and leader_worker_sets.GROUP_KEY not in marks


_EXCLUSIVE = Constraint(
    'exclusive placement by "{}" without its workload', _lacks_its_job, by_webhook=True
)
_KOORDINATOR_KEYS = (
    *("device-allocate-hint", "device-joint-allocate", "gpu-partition-spec"),
    *("numa-topology-spec", "resource-spec", "network-topology-selector"),
    *("reservation-affinity", "exact-match-reservation", "operating-mode"),
)
CONSTRAINTS: dict[str, Constraint] = {
    **dict.fromkeys(exclusive.KEY_LABELS, _EXCLUSIVE),
    KUEUE + "admission-gated-by": Constraint('the admission gate "{}"', on_workloads=True),
    NUMA_POLICY: Constraint(
        'the NUMA policy "{}"', lambda value, _: value in ("restricted", "single-numa-node")
    ),
    _KAI + "batch-min-member": Constraint(KAI_GANG + "{}", on_workloads=True),
    _KAI + "node-pool": Constraint(KAI_POOL + '"{}"', on_workloads=True),
    **{key: Constraint(f'the device share "{key}"') for key in ("gpu-fraction", "gpu-memory")},
    **{_KOORDINATOR + key: Constraint(f"Koordinator's {key}") for key in _KOORDINATOR_KEYS},
    _KOORDINATOR_GANG + "network-topology-spec": Constraint(
        "Koordinator's topology", on_workloads=True
    ),
    _KOORDINATOR_GANG + "groups": Constraint("Koordinator's group of gangs", on_workloads=True),
    "koordinator.sh/qosClass": Constraint(
        "Koordinator's pinned CPUs", lambda value, _: value in ("LSE", "LSR")
    ),
}
"""By the key of a label or an annotation."""

FRACTIONS = tuple(CONSTRAINTS[key].phrase for key in ("gpu-fraction", "gpu-memory"))
"""These are modelled for the pods of KAI's scheduler."""

SHARE_RESOURCES = frozenset(
    (
        "volcano.sh/gpu-memory",
        *(f"koordinator.sh/gpu{name}" for name in ("", "-core", "-memory", "-memory-ratio")),
        "koordinator.sh/gpu.shared",
    )
)
"""They look like amounts on a node, but their scheduler must also choose a card."""

PROTECTIONS: dict[str, Callable[[str], bool]] = {
    "volcano.sh/preemptable": lambda value: value.lower() not in ("true", "t", "1"),
    "priorityClassName": bool,  # KAI
    "volcano.sh/cooldown-time": bool,
    "volcano.sh/jdb-min-available": bool,
    "volcano.sh/jdb-max-unavailable": bool,
    _KAI + "preemptibility": lambda value: value == "non-preemptible",
    _KOORDINATOR + "disable-preemptible": lambda value: value == "true",
    "quota." + _KOORDINATOR + "preemptible": lambda value: value == "false",
    "preemption-toleration.scheduling.x-k8s.io/minimum-preemptable-priority": bool,
    "preemption-toleration.scheduling.x-k8s.io/toleration-seconds": bool,
}
"""Other schedulers' limits on evicting a pod, on it or its class. Berth never evicts such a pod."""

KEYS = frozenset((*CONSTRAINTS, *PROTECTIONS))
ONLY_ANNOTATIONS = ("gpu-fraction", "gpu-memory", "pod-group-name")
"""As labels, these are anybody's."""


def marks_of(metadata: schema.Metadata) -> Marks:
    """Empty if it has none of `KEYS`, as most objects do not."""
    if KEYS.isdisjoint(metadata.labels or ()) and KEYS.isdisjoint(metadata.annotations or ()):
        return {}
    labels = {k: v for k, v in schema.strings(metadata.labels).items() if k not in ONLY_ANNOTATIONS}
    return labels | schema.strings(metadata.annotations)


def is_protected(marks: Marks) -> bool:
    """KAI's label for a priority class is superseded by the PodGroup that is made from it."""
    keys = marks.keys() & PROTECTIONS.keys() - (
        {"priorityClassName"} if KAI_GROUP in marks else set()
    )
    return any(PROTECTIONS[key](marks[key]) for key in keys)


def of_workload(metadata: schema.Metadata) -> tuple[str, ...]:
    return tuple(_phrases(marks_of(metadata), lambda row: row.on_workloads))


def of_pod(pod: schema.Pod, marks: Marks, resources: Resources, stored: bool) -> Iterator[str]:
    if marks:
        yield from _phrases(marks, lambda row: not (stored and row.by_webhook))
    if not SHARE_RESOURCES.isdisjoint(resources):
        yield f'the device share "{min(SHARE_RESOURCES.intersection(resources))}"'
    for volume in pod.spec.volumes or ():
        if any(disk and not disk.name for disk in volume.disks):  # An abridged one.
            yield f'the inline disk "{volume.name}", which has no name'


def _phrases(marks: Marks, counts: Callable[[Constraint], bool]) -> Iterator[str]:
    for key, value in marks.items():
        if value and (row := CONSTRAINTS.get(key)) and counts(row) and row.is_hard(value, marks):
            yield row.phrase.format(value[:80])
