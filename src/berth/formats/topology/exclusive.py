"""JobSet's and LeaderWorkerSet's exclusive placement: a domain for one job, and no other there.

Their webhooks give the first pod an anti-affinity, and send the others after it. Here the
anti-affinity keeps other jobs out, and a constraint keeps the job together.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.formats.topology import leader_worker_sets as lws
from berth.model.selectors import Selector
from berth.model.topology import Constraints, TopologyConstraint

JOBSET, BY_NODE_SELECTOR = (
    f"alpha.jobset.sigs.k8s.io/{each}" for each in ("exclusive-topology", "node-selector")
)
GROUP, SUBGROUP = lws.PREFIX + "exclusive-topology", lws.PREFIX + "subgroup-exclusive-topology"
JOB_KEY, _PRIORITY = "jobset.sigs.k8s.io/job-key", "jobset.sigs.k8s.io/priority"
KEY_LABELS = {JOBSET: JOB_KEY, GROUP: lws.GROUP_KEY, SUBGROUP: lws.SUBGROUP_KEY}
"""For each annotation, the label whose value is the same on the pods that share a domain."""


def _asked(metadata: schema.Metadata) -> Iterator[tuple[str, str, str]]:
    """The level, and the pods' label with its value."""
    annotations, labels = metadata.annotations or {}, metadata.labels or {}
    for annotation, label in KEY_LABELS.items() if BY_NODE_SELECTOR not in annotations else ():
        if (level := annotations.get(annotation)) and (value := labels.get(label)):
            yield level, label, value


def constraints(metadata: schema.Metadata) -> Constraints:
    """Equal to those that the affinity of a stored pod gives."""
    return tuple(
        TopologyConstraint(level, True, str(Selector.of({label: value})))
        for level, label, value in _asked(metadata)
    )


def as_stored(pod: schema.Pod) -> schema.Pod:
    """With what the webhooks add to keep others out. Its priority must be resolved."""
    metadata, terms = pod.metadata, []
    priority = str(pod.spec.priority or 0).replace("-", "minus")  # No label begins with a dash.
    if JOB_KEY in (metadata.labels or ()):
        labels = {**(metadata.labels or {}), _PRIORITY: priority}
        pod = replace(pod, metadata=replace(metadata, labels=labels))
    for level, label, value in _asked(metadata):
        others = [
            schema.LabelExpression(label, "Exists"),
            schema.LabelExpression(label, "NotIn", (value,)),
        ]
        everywhere = None
        if label == JOB_KEY:  # A Job of another priority may enter, so that it can preempt.
            others.append(schema.LabelExpression(_PRIORITY, "In", (priority,)))
            everywhere = schema.LabelSelector()
        selector = schema.LabelSelector(match_expressions=tuple(others))
        terms.append(schema.PodAffinityTerm(level, selector, namespace_selector=everywhere))
    if not terms:
        return pod
    affinity = pod.spec.affinity or schema.Affinity()
    apart = affinity.pod_anti_affinity or schema.PodAffinity()
    apart = replace(apart, required=(*(apart.required or ()), *terms))
    return replace(pod, spec=replace(pod.spec, affinity=replace(affinity, pod_anti_affinity=apart)))


def by_node_selector(spec: schema.PodSpec, namespace: str, job: str) -> schema.PodSpec:
    """JobSet's other way, for which an administrator has labelled and tainted each Job's nodes."""
    prefix = "alpha.jobset.sigs.k8s.io/"
    selector = {**(spec.node_selector or {}), prefix + "namespaced-job": f"{namespace}_{job}"}
    toleration = schema.Toleration(prefix + "no-schedule", "Exists", effect="NoSchedule")
    return replace(
        spec, node_selector=selector, tolerations=(*(spec.tolerations or ()), toleration)
    )
