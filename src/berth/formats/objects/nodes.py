"""Nodes and namespaces, from the API's objects to the model's values."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from berth.formats.dialects.fractions import cards_of
from berth.formats.dra.devices import unhealthy_plugins
from berth.formats.hami.registration import with_cards
from berth.formats.kubelet.annotations import to_details
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.placement import EFFECTS
from berth.formats.yunikorn.submissions import YUNIKORN
from berth.model.frozen import FrozenMap
from berth.model.node import NAMESPACE_NAME_LABEL, DeclaredFeatures, Namespace, Node, Taint
from berth.model.quantities import read_list, whole
from berth.model.queues import NamespaceQuota
from berth.model.vendors import VENDORS, Vendor


def to_node(node: schema.Node, vendors: Sequence[Vendor] = VENDORS, now: float = math.inf) -> Node:
    """A taint with an effect that Kubernetes 1.34 lacks is dropped, as its scheduler would."""
    spec, status = node.spec or schema.NodeSpec(), node.status or schema.NodeStatus()
    plain = Node(
        node.metadata.name or "",
        whole(read_list(status.allocatable or status.capacity)),
        FrozenMap(schema.strings(node.metadata.labels)),
        tuple(
            Taint(taint.key or "", taint.value or "", effect)
            for taint in spec.taints or ()
            for effect in EFFECTS
            if effect == taint.effect
        ),
        bool(spec.unschedulable),
        to_details(node.metadata.annotations) + unhealthy_plugins(status),
    )
    if status.declared_features:
        plain = replace(plain, details=(*plain.details, DeclaredFeatures(status.declared_features)))
    if cards := cards_of(plain.labels, plain.allocatable):
        plain = replace(plain, details=(*plain.details, cards))
    return with_cards(plain, node, vendors, now)


def to_namespace(namespace: schema.Namespace) -> Namespace:
    name = namespace.metadata.name or ""
    labels = schema.strings(namespace.metadata.labels) | {NAMESPACE_NAME_LABEL: name}
    return Namespace(name, FrozenMap(labels), namespace_quota(namespace)[0])


def namespace_quota(namespace: schema.Namespace) -> tuple[NamespaceQuota | None, list[str]]:
    """The quota in its annotations, and a warning for each of them that is ignored."""
    annotations = schema.strings(namespace.metadata.annotations)
    if not any(map(is_quota_annotation, annotations)):
        return None, []
    from berth.formats.yunikorn.namespaces import read_namespace_quota

    return read_namespace_quota(annotations)


def is_quota_annotation(key: str) -> bool:
    return key.startswith((YUNIKORN + "namespace.", YUNIKORN + "parentqueue"))
