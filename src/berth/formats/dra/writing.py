"""What a scheduler writes of claims: merge patches, and the claim for extended resources."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from berth.formats.dra import EXTENDED_CLAIM, shapes
from berth.formats.kubernetes import schema
from berth.model.claims import Allocation, ClaimTakes, ExtendedRequest, Result, names_option
from berth.model.demand import NodeTerm
from berth.model.pod import Pod
from berth.model.quantities import from_millis
from berth.model.selectors import Selector

FINALIZER = "resource.kubernetes.io/delete-protection"
"""Without it, Kubernetes' claim controller never takes an allocation back."""

Patch = dict[str, Any]
Config = dict[str, Any]
"""A driver's settings, which are passed on unread."""

EXTENDED_STATUS = "extendedResourceClaimStatus"


class _Metadata(schema.Fields, frozen=True):
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[schema.OwnerReference, ...] = ()


class _Devices(schema.Fields, frozen=True):
    requests: tuple[shapes.Request, ...] | None = None
    config: tuple[Config, ...] = ()


class _Spec(schema.Fields, frozen=True):
    devices: _Devices = _Devices()


class StoredClaim(schema.Fields, frozen=True):
    """A claim as the server has it, with the fields that a patch must keep or copy."""

    metadata: _Metadata
    spec: _Spec = _Spec()
    status: shapes.ClaimStatus = shapes.ClaimStatus()

    @property
    def options(self) -> dict[str, shapes.Wanted]:
        """By the name that results use."""
        options: dict[str, shapes.Wanted] = {}
        for request in self.spec.devices.requests or ():
            options[request.name or ""] = request.exactly or request
            options |= {f"{request.name}/{e.name}": e for e in request.first_available or ()}
        return options

    def belongs_to(self, pod: str) -> bool:
        return any(each.uid == pod for each in self.metadata.owner_references)

    def reserves(self, pod: str) -> bool:
        return any(each.uid == pod for each in self.status.reserved_for or ())


class _ClassSpec(schema.Fields, frozen=True):
    config: tuple[Config, ...] = ()


class StoredClass(schema.Fields, frozen=True):
    """A class as the server has it, for the configuration that an allocation copies."""

    spec: _ClassSpec = _ClassSpec()


def protection(claim: StoredClaim) -> Patch:
    return {"metadata": {"finalizers": [*claim.metadata.finalizers, FINALIZER]}}


def end_of_protection(claim: StoredClaim) -> Patch:
    return {"metadata": {"finalizers": [it for it in claim.metadata.finalizers if it != FINALIZER]}}


def reservation(claim: StoredClaim, pod: Pod) -> Patch:
    consumer = shapes.Consumer(resource="pods", name=pod.name, uid=pod.uid)
    return {"status": {"reservedFor": [*(claim.status.reserved_for or ()), consumer]}}


def release(claim: StoredClaim, pod: str) -> Patch:
    return reserved_only_for([each for each in claim.status.reserved_for or () if each.uid != pod])


def reserved_only_for(consumers: list[shapes.Consumer]) -> Patch:
    """The allocation goes with the last reservation, and drivers' reports on it go too."""
    if consumers:
        return {"status": {"reservedFor": consumers}}
    return {"status": {"allocation": None, "reservedFor": None, "devices": None}}


def allocation(
    claim: StoredClaim, given: Allocation, pod: Pod, classes: Mapping[str, StoredClass]
) -> Patch:
    """With the pod's reservation, since the two are written at once."""
    options = claim.options
    results = [_result(result, options[result.request]) for result in given.results]
    chosen = {result.request: options[result.request] for result in given.results}
    written: Patch = {"devices": {"results": results}}
    if config := list(_config(claim, chosen, classes)):
        written["devices"]["config"] = config
    if given.nodes is not None:
        written["nodeSelector"] = schema.NodeSelector(tuple(map(_term, given.nodes)))
    return {"status": {"allocation": written, **reservation(claim, pod)["status"]}}


def _result(result: Result, option: shapes.Wanted) -> Patch:
    shared = result.share is not None
    consumed = {name: from_millis(amount) for name, amount in (result.share or {}).items()}
    written = shapes.Result(
        result.request,
        *result.device,
        admin_access=result.admin or None,
        share_id=str(uuid.uuid4()) if shared else None,
        consumed_capacity=dict(consumed) or None,
    )
    # The controller that evicts for device taints reads tolerations here, not in the request.
    tolerations = {"tolerations": option.tolerations} if option.tolerations else {}
    return {**msgspec.to_builtins(written), **tolerations}


def _config(
    claim: StoredClaim, chosen: Mapping[str, shapes.Wanted], classes: Mapping[str, StoredClass]
) -> Iterator[Config]:
    """Classes' entries come first, so that a driver lets the claim's override them."""
    users: dict[str, list[str]] = {}
    for name, option in chosen.items():
        users.setdefault(option.device_class_name or "", []).append(name)
    for device_class, requests in users.items():
        for entry in classes[device_class].spec.config:
            yield {**entry, "source": "FromClass", "requests": requests}
    for entry in claim.spec.devices.config:
        named = entry.get("requests") or ()
        if not named or any(names_option(named, name) for name in chosen):
            yield {**entry, "source": "FromClaim"}


def _term(term: NodeTerm) -> schema.NodeSelectorTerm:
    def written(selector: Selector) -> tuple[schema.Expression, ...] | None:
        found = (
            schema.Expression(r.key, r.operator, r.values or None) for r in selector.requirements
        )
        return tuple(found) or None

    return schema.NodeSelectorTerm(written(term.labels), written(term.fields))


def extended_claim(
    api_version: str, name: str, pod: Pod, requests: Sequence[ExtendedRequest]
) -> dict[str, Any]:
    """What a scheduler writes for a pod whose extended resources a DeviceClass serves."""

    def written(request: ExtendedRequest) -> dict[str, Any]:
        option = request.option
        exactly = {
            "deviceClassName": option.device_class,
            "allocationMode": "ExactCount",
            "count": option.count,
        }
        is_flat = api_version.endswith("/v1beta1")
        return {"name": option.name, **(exactly if is_flat else {"exactly": exactly})}

    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
    return {
        "apiVersion": api_version,
        "kind": "ResourceClaim",
        "metadata": {
            "name": name,
            "annotations": {EXTENDED_CLAIM: "true"},
            "ownerReferences": [{**owner, "controller": True}],
            "finalizers": [FINALIZER],
        },
        "spec": {"devices": {"requests": list(map(written, requests))}},
    }


def asks_for(claim: StoredClaim, requests: Sequence[ExtendedRequest]) -> bool:
    stored = {name: (it.device_class_name, it.count) for name, it in claim.options.items()}
    return stored == {it.option.name: (it.option.device_class, it.option.count) for it in requests}


def extended_status(claim: str, requests: Sequence[ExtendedRequest]) -> Patch:
    """It tells kubelet which devices each container gets."""
    mappings = [
        {"containerName": it.container, "resourceName": it.resource, "requestName": it.option.name}
        for it in requests
    ]
    return {EXTENDED_STATUS: {"resourceClaimName": claim, "requestMappings": mappings}}


def node_resource_status(claims: Sequence[ClaimTakes]) -> Patch:
    def amounts(**fields: Mapping[str, int]) -> list[Patch]:
        names = sorted({name for each in fields.values() for name in each})
        return [
            {"name": name} | {k: from_millis(it[name]) for k, it in fields.items() if name in it}
            for name in names
        ]

    written = [
        {
            "resourceClaimName": each.claim.name,
            "containers": each.containers,
            "mapping": amounts(quantity=each.mapped),
            "overhead": amounts(perPod=each.per_pod, perContainer=each.per_container),
        }
        for each in sorted(claims, key=lambda it: it.claim)
    ]
    return {"nodeAllocatableResourceClaimStatuses": written or None}
