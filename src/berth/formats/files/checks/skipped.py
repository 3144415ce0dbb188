"""What a plan leaves out of its input. Only the kinds that cannot change one go unnamed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import msgspec

from berth.formats.documents import Document
from berth.formats.files.checks.kinds import TYPES, every_type
from berth.formats.kubernetes.names import closest
from berth.formats.kubernetes.pods.owners import group_of
from berth.formats.workloads.changes import pod_templates
from berth.model.answers import Skipped
from berth.model.words import and_more

UNKNOWN_KIND, SUSPENDED, FILE_NOT_READ = "UnknownKind", "Suspended", "FileNotRead"
_MOST_NAMED = 3

_HARMLESS_GROUPS = """
    admissionregistration.k8s.io apiextensions.k8s.io apiregistration.k8s.io
    authentication.k8s.io authorization.k8s.io certificates.k8s.io
    coordination.k8s.io discovery.k8s.io events.k8s.io flowcontrol.apiserver.k8s.io
    metrics.k8s.io networking.k8s.io rbac.authorization.k8s.io snapshot.storage.k8s.io
    kustomize.config.k8s.io cert-manager.io acme.cert-manager.io external-secrets.io
    networking.istio.io security.istio.io route.openshift.io traefik.io
"""
_HARMLESS_KINDS = {
    "": "ComponentStatus ConfigMap Endpoints Event PodTemplate Secret Service ServiceAccount",
    "apps": "ControllerRevision",
    "extensions": "Ingress",
    "policy": "PodSecurityPolicy",
    "storage.k8s.io": "VolumeAttributesClass",
    "gateway.networking.k8s.io": "GatewayClass GRPCRoute HTTPRoute ReferenceGrant TLSRoute",
    "monitoring.coreos.com": "PodMonitor Probe PrometheusRule ServiceMonitor",
    "bitnami.com": "SealedSecret",
    "trainer.kubeflow.org": "ClusterTrainingRuntime TrainingRuntime",
    # These matter only to pods that name them, and such pods are undecided.
    "kueue.x-k8s.io": "MultiKueueCluster MultiKueueConfig ProvisioningRequestConfig",
}
# Kubernetes' own, so that a familiar kind in one of them is a slip and not someone's CRD.
_BUILT_IN_GROUPS = (
    "",
    "apps",
    "batch",
    "extensions",
    "node.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
)


class _Outline(msgspec.Struct):
    metadata: Any = None
    spec: msgspec.Raw = msgspec.Raw()


@lru_cache(maxsize=256)
def is_harmless(group: str, kind: str) -> bool:
    return group in _HARMLESS_GROUPS.split() or kind in _HARMLESS_KINDS.get(group, "").split()


def unknown(document: Document) -> Skipped:
    """A manifest may be for pods, so a plan without it is not complete. A dump has its pods."""
    outline = document.decode(_Outline)
    metadata = outline.metadata if isinstance(outline.metadata, dict) else {}
    is_object = bool(document.kind or metadata or outline.spec)
    is_manifest = is_object and not (metadata.get("resourceVersion") or metadata.get("uid"))
    cause = "Berth does not know this kind" if document.kind else "it has no kind"
    if is_manifest:
        if any(pod_templates(document.decode(dict[str, Any]))):
            cause = f"it holds a pod template, but {cause}, so its pods are not planned"
        cause = _slip(group_of(document.api_version), document.kind) or cause
    namespace, name = (str(metadata.get(key) or "") for key in ("namespace", "name"))
    identity = document.api_version, document.kind, namespace, name
    return Skipped(*identity, UNKNOWN_KIND, cause, fails_strict=is_manifest)


def warnings(skipped: Iterable[tuple[Document, Skipped]]) -> Iterator[tuple[Document, str]]:
    """One for each manifest. A dump may hold thousands of a kind, and those share one."""
    alike: defaultdict[object, list[tuple[Document, Skipped]]] = defaultdict(list)
    for document, each in skipped:
        sort = (each.api_version, each.kind, each.code) if each.kind else document.file
        alike[document if each.fails_strict else sort].append((document, each))
    for group in alike.values():
        document, first = group[0]
        names = ", ".join(f'"{each.name}"' for _, each in group[:_MOST_NAMED] if each.name)
        others = len(group) - (min(len(group), _MOST_NAMED) if names else 1)
        subject = f"{first.kind or 'an object'} {names}".rstrip() + and_more(others)
        yield document, f"{subject} {'are' if group[1:] else 'is'} skipped: {first.message}"


def _slip(group: str, kind: str) -> str | None:
    if group in _BUILT_IN_GROUPS:
        for known_group, known_kind in TYPES:
            if kind == known_kind:
                return f'did you mean the API group "{known_group or "v1"}" in its apiVersion?'
    meant = _meant_kind(group, kind)
    return f'did you mean the kind "{meant}"?' if meant else None


@lru_cache(maxsize=256)
def _meant_kind(group: str, kind: str) -> str | None:
    return closest(
        kind, [known for known_group, known in every_type() if known_group == group], 0.85
    )
