"""Claims, templates and pods' references to them, as the model's values."""

from collections.abc import Iterator
from functools import lru_cache

import msgspec

from berth.formats.dra import EXTENDED_CLAIM, shapes
from berth.formats.dra.devices import expressions
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods import placement
from berth.formats.kubernetes.pods.defaults import with_defaults
from berth.formats.kubernetes.pods.placement import node_terms
from berth.formats.kubernetes.pods.requests import spare_requests
from berth.model.claims import (
    Allocation,
    Claim,
    ClaimSpec,
    ClaimTemplate,
    Constraint,
    Option,
    PodClaim,
    PodClaims,
    Result,
)
from berth.model.devices import DeviceId
from berth.model.frozen import EMPTY, FrozenMap
from berth.model.quantities import read_list
from berth.model.refusal import Refusal

MODES = ("ExactCount", "All")


def claims(written: shapes.ResourceClaim) -> Iterator[Claim]:
    metadata, status = written.metadata, written.status or shapes.ClaimStatus()
    owners = (each for each in metadata.owner_references or () if each.kind == "Pod")
    yield Claim(
        namespace=written.namespace,
        name=written.name,
        uid=metadata.uid or "",
        spec=_spec(msgspec.json.encode(written.spec or shapes.ClaimSpec())),
        allocation=allocation(status.allocation) if status.allocation else None,
        reserved_for=tuple(each.uid or "" for each in status.reserved_for or ()),
        owner=next((each.uid for each in owners if each.controller), None),
        deleting=bool(metadata.deletion_timestamp),
        extended=(metadata.annotations or {}).get(EXTENDED_CLAIM) == "true",
    )


def templates(written: shapes.ResourceClaimTemplate) -> Iterator[ClaimTemplate]:
    spec = (written.spec and written.spec.spec) or shapes.ClaimSpec()
    yield ClaimTemplate(written.namespace, written.name, _spec(msgspec.json.encode(spec)))


def pod_claims(pod: schema.Pod) -> PodClaims:
    """A status that names no claim says that the pod needs none for that entry."""
    statuses = pod.status.resource_claim_statuses if pod.status else None
    made = {each.name: each.resource_claim_name for each in statuses or ()}
    found = []
    for each in pod.spec.resource_claims or ():
        entry, users = each.name or "", _users(pod.spec, each.name)
        if each.resource_claim_name:
            found.append(PodClaim(entry, each.resource_claim_name, users=users))
        elif made.get(each.name) or each.name not in made:
            template, claim = each.resource_claim_template_name or "", made.get(each.name)
            found.append(PodClaim(entry, claim, template, claim and pod.metadata.uid, users))
    # A waiting pod's is left over from a bind that has not happened, or not yet.
    extended = pod.spec.node_name and pod.status and pod.status.extended_resource_claim_status
    taken = (
        pod.spec.node_name and pod.status and pod.status.node_allocatable_resource_claim_statuses
    )
    return PodClaims(
        tuple(found),
        extended.resource_claim_name if extended else None,
        spare_requests(with_defaults(pod.spec)) if pod.spec.resources else EMPTY,
        bool(taken),
    )


def _users(spec: schema.PodSpec, entry: str | None) -> tuple[tuple[str, str], ...]:
    return tuple(
        (container.name or "", used.request or "")
        for container in spec.every_container
        for used in (container.resources and container.resources.claims) or ()
        if used.name == entry
    )


def allocation(written: shapes.Allocation) -> Allocation:
    results = tuple(
        Result(
            each.request or "",
            DeviceId(each.driver or "", each.pool or "", each.device or ""),
            bool(each.admin_access),
            FrozenMap(read_list(each.consumed_capacity)) if _is_share(each) else None,
        )
        for each in (written.devices and written.devices.results) or ()
    )
    return Allocation(results, node_terms(written.node_selector) if written.node_selector else None)


def _is_share(result: shapes.Result) -> bool:
    return bool(result.share_id or result.consumed_capacity) and not result.admin_access


@lru_cache(maxsize=1024)
def _spec(encoded: bytes) -> ClaimSpec:
    """Claims come in few shapes, and equal ones become one object."""
    devices = msgspec.json.decode(encoded, type=shapes.ClaimSpec).devices or shapes.DeviceClaim()
    try:
        return ClaimSpec(
            tuple(map(_options, devices.requests or ())),
            tuple(map(_constraint, devices.constraints or ())),
        )
    except placement.Unknown as phrase:
        return ClaimSpec(obstacle=Refusal("NotModelled", f"has {phrase}, which Berth cannot judge"))


def _options(request: shapes.Request) -> tuple[Option, ...]:
    if request.first_available:
        return tuple(_option(f"{request.name}/{e.name}", e) for e in request.first_available)
    exactly = request.exactly or request
    return (_option(request.name or "", exactly, admin=bool(exactly.admin_access)),)


def _option(name: str, written: shapes.Wanted, *, admin: bool = False) -> Option:
    if not written.device_class_name:
        raise placement.Unknown(f'the request "{name}" of an unknown kind')
    if written.derived_attributes:
        raise placement.Unknown("derived attributes")
    if written.allocation_mode and written.allocation_mode not in MODES:
        raise placement.Unknown(f'the allocation mode "{written.allocation_mode}"')
    return Option(
        name=name,
        device_class=written.device_class_name,
        count=None if written.allocation_mode == "All" else max(written.count or 1, 1),
        selectors=expressions(written.selectors),
        tolerations=placement.tolerations(written.tolerations or ()),
        capacity=FrozenMap(read_list(written.capacity.requests if written.capacity else None)),
        admin=admin,
    )


def _constraint(written: shapes.Constraint) -> Constraint:
    if not (attribute := written.match_attribute or written.distinct_attribute):
        raise placement.Unknown("a constraint of an unknown kind")
    return Constraint(attribute, not written.match_attribute, written.requests or ())
