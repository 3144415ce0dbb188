"""Pods that no API server has seen: admitted, validated, and then read like any other."""

import msgspec
from msgspec.structs import replace

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.admission import validation
from berth.formats.kubernetes.admission.plugins import Admission
from berth.formats.kubernetes.admission.quotas import Quotas
from berth.formats.kubernetes.pods.defaults import without_images
from berth.formats.kubernetes.schema import DEFAULT_NAMESPACE
from berth.formats.objects.pods import PodReader
from berth.model.pod import Pod
from berth.model.refusal import Refusal

Verdict = tuple[schema.PodSpec, tuple[Refusal, ...]]


class NewPods:
    """Makes the model's pod from a manifest, as a cluster would on its creation."""

    def __init__(self, admission: Admission, reader: PodReader, quotas: Quotas) -> None:
        self._admission = admission
        self._reader, self._quotas = reader, quotas
        self._verdicts: dict[bytes, Verdict] = {}

    def create(
        self, written: schema.Pod, pinned_to: str | None = None, maker: str | None = None
    ) -> Pod:
        """A bound pod is a fact, never refused. A workload's pod goes by its `maker`'s name."""
        node = written.spec.node_name
        unbound = replace(without_images(written.spec), node_name=None)
        spec, refusals = self._verdict(written.metadata, unbound)
        affinity = _pinned(spec.affinity, pinned_to) if pinned_to else spec.affinity
        admitted = replace(written, spec=replace(spec, node_name=node, affinity=affinity))
        pod = self._reader.convert(admitted, stored=False)
        pod = self._quotas.marked(pod, spec, exists=bool(node))
        if node:
            return pod
        refusals += validation.label_refusals(pod.demand.labels)
        refusals += validation.name_refusals(maker or pod.name, pod.namespace)
        return replace(pod, obstacles=refusals + pod.obstacles) if refusals else pod

    def _verdict(self, metadata: schema.Metadata, spec: schema.PodSpec) -> Verdict:
        namespace, label_keys = metadata.namespace or DEFAULT_NAMESPACE, list(metadata.labels or ())
        shape = msgspec.json.encode((namespace, label_keys, spec))
        if shape not in self._verdicts:
            spec, refusals = self._admission.admit(spec, namespace)
            self._verdicts[shape] = spec, (*validation.refusals(spec, label_keys), *refusals)
        return self._verdicts[shape]


def _pinned(affinity: schema.Affinity | None, node: str) -> schema.Affinity:
    """How a DaemonSet's controller tells the scheduler the one node that a pod is for."""
    affinity = affinity or schema.Affinity()
    name = schema.Expression(schema.NODE_NAME_FIELD, "In", (node,))
    required = schema.NodeSelector((schema.NodeSelectorTerm(match_fields=(name,)),))
    own = affinity.node_affinity or schema.NodeAffinity()
    return replace(affinity, node_affinity=replace(own, required=required))
