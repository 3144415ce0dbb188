"""Which domain, such as a zone or a rack, a gang's member shares with others."""

from collections.abc import Iterator

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import first_of
from berth.model.demand import Demand, PodAffinity, PodTerm
from berth.model.selectors import EVERYTHING
from berth.model.topology import Constraints, TopologyConstraint

KUEUE = "kueue.x-k8s.io/"
REQUIRED_TOPOLOGY = KUEUE + "podset-required-topology"
_PREFERRED_TOPOLOGY = KUEUE + "podset-preferred-topology"
_POD_SET_GROUP = KUEUE + "podset-group-name"
ADMITTED = KUEUE + "workload"
ANNOTATIONS = (REQUIRED_TOPOLOGY, _PREFERRED_TOPOLOGY, _POD_SET_GROUP, ADMITTED)

# The labels by which operators tell the pods of one template from the workload's others.
_POD_SETS = [
    ("labels", key)
    for key in (
        "jobset.sigs.k8s.io/replicatedjob-name",
        "training.kubeflow.org/replica-type",
        "training.kubeflow.org/job-role",
        "ray.io/group",
        "spark-role",
    )
]


def asked_topology(metadata: schema.Metadata, role: str = "") -> TopologyConstraint | None:
    """By Kueue's annotations. Once Kueue admits a pod, it has made them a node selector."""
    annotations = metadata.annotations or {}
    required = annotations.get(REQUIRED_TOPOLOGY)
    key = required or annotations.get(_PREFERRED_TOPOLOGY)
    if not key or ADMITTED in annotations:
        return None
    group = annotations.get(_POD_SET_GROUP) or role or first_of(metadata, _POD_SETS)
    return TopologyConstraint(key, bool(required), group)


def unmet_topology(key: str) -> str:
    """For `Pod.unmodelled`: a pod alone does not tell how large its group is."""
    return f'the need to share one "{key}" with a group of unknown size'


def topology(metadata: schema.Metadata, demand: Demand, role: str) -> Constraints:
    """A requirement comes before a preference, and then Kueue's before pod affinity."""
    wishes = filter(None, (asked_topology(metadata, role), *_attractions(demand)))
    return tuple(sorted(wishes, key=lambda wish: not wish.required)[:1])


def _attractions(demand: Demand) -> Iterator[TopologyConstraint]:
    affinity = demand.pod_affinity or PodAffinity()
    heaviest_first = sorted(affinity.preferred, key=lambda weighted: -weighted[0])
    preferred = [term for weight, term in heaviest_first if weight > 0]
    for terms, required in ((affinity.required, True), (preferred, False)):
        for term in terms:
            if _selects_own_kind(term, demand):
                yield TopologyConstraint(term.topology_key, required, str(term.pods.selector))


def _selects_own_kind(term: PodTerm, demand: Demand) -> bool:
    pods = term.pods
    at_home = demand.namespace in pods.namespaces or pods.namespace_selector == EVERYTHING
    return at_home and pods.selector.matches(demand.labels)
