"""What a scheduler writes for a pod whose extended resources a DeviceClass serves."""

from collections.abc import Sequence
from typing import Any

from berth.formats.dra import EXTENDED_CLAIM
from berth.formats.dra.writing import FINALIZER, Patch, StoredClaim
from berth.model.claims import ExtendedRequest
from berth.model.pod import Pod

STATUS = "extendedResourceClaimStatus"


def manifest(
    api_version: str, name: str, pod: Pod, requests: Sequence[ExtendedRequest]
) -> dict[str, Any]:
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


def pod_status(claim: str, requests: Sequence[ExtendedRequest]) -> Patch:
    """It tells kubelet which devices each container gets."""
    mappings = [
        {"containerName": it.container, "resourceName": it.resource, "requestName": it.option.name}
        for it in requests
    ]
    return {STATUS: {"resourceClaimName": claim, "requestMappings": mappings}}
