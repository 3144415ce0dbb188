"""What an API server would reject in a slice, class or claim that a person wrote."""

from collections.abc import Iterable, Iterator, Sized
from typing import Any

from berth.formats.dra import shapes
from berth.formats.dra.requests import MODES
from berth.formats.kubernetes import schema
from berth.model.claims import MAX_DEVICES, MAX_RESERVATIONS
from berth.model.devices import MAX_LIST_ITEMS
from berth.model.quantities import QuantityError, to_millis
from berth.model.versions import parse_version

Fault = tuple[tuple[str | int, ...], str]
"""A path within the part, and the cause."""

MAX_EXPRESSION_BYTES = 10 * 1024
MAX_PROPERTIES = 32
"""A device's attributes and capacities together."""
MAX_SLICE_COUNTERS = 32

_LONGEST: dict[type, dict[str, int]] = {
    shapes.SliceSpec: {"devices": 128},
    shapes.AttributeValue: dict.fromkeys(("strings", "ints", "bools", "versions"), MAX_LIST_ITEMS),
    shapes.CounterSet: {"counters": 32},
    shapes.Consumption: {"counters": 32},
    shapes.RequestPolicy: {"valid_values": 10},
    shapes.ClassSpec: {"selectors": 32},
    shapes.DeviceClaim: {"requests": 32, "constraints": 32},
    shapes.Wanted: {"selectors": 32, "tolerations": 16},
    shapes.Request: {"first_available": 8},
    shapes.Results: {"results": MAX_DEVICES},
    shapes.ClaimStatus: {"reserved_for": MAX_RESERVATIONS},
}
_REQUIRED: dict[type, tuple[str, ...]] = {
    shapes.ResourceSlice: ("spec",),
    shapes.SliceSpec: ("driver", "pool"),
    shapes.Pool: ("name",),
    shapes.Device: ("name",),
    shapes.Counter: ("value",),
    shapes.CounterSet: ("name",),
    shapes.Consumption: ("counter_set",),
    shapes.Selector: ("cel",),
    shapes.Cel: ("expression",),
    shapes.Request: ("name",),
    shapes.Subrequest: ("name",),
    shapes.Result: ("request", "driver", "pool", "device"),
    shapes.ResourceClaimTemplate: ("spec",),
    shapes.TemplateSpec: ("spec",),
}
_ONE_OF: dict[type, tuple[str, ...]] = {
    shapes.SliceSpec: ("node_name", "node_selector", "all_nodes", "per_device_node_selection"),
    shapes.Request: ("exactly", "first_available", "device_class_name"),
    shapes.Constraint: ("match_attribute", "distinct_attribute"),
    schema.PodClaim: ("resource_claim_name", "resource_claim_template_name"),
}
_AMOUNTS: dict[type, tuple[str, ...]] = {
    shapes.Counter: ("value",),
    shapes.Range: ("min", "max", "step"),
    shapes.RequestPolicy: ("default", "valid_values"),
    shapes.NodeMapping: ("capacity_multiplier", "device_multiplier"),
    shapes.NodeOverhead: ("per_pod", "per_container"),
    shapes.CapacityRequests: ("requests",),
    shapes.Result: ("consumed_capacity",),
}
SUBJECTS = (shapes.Part, *_LONGEST, *_REQUIRED, *_ONE_OF)


def faults(part: schema.Fields) -> Iterator[Fault]:
    """Of one part, without those of the parts within it."""
    written = dict(zip(part.__struct_fields__, part.__struct_encode_fields__, strict=True))
    for kind in type(part).__mro__:
        for field in _REQUIRED.get(kind, ()):
            if getattr(part, field) in (None, ""):
                yield (), f"{written[field]} is missing"
        for field, limit in _LONGEST.get(kind, {}).items():
            yield from _too_many((written[field],), written[field], getattr(part, field), limit)
        if (fields := _ONE_OF.get(kind)) and sum(bool(getattr(part, f)) for f in fields) != 1:
            yield (), f"exactly one of {', '.join(written[f] for f in fields)} must be set"
        for field in _AMOUNTS.get(kind, ()):
            yield from _bad_amounts(written[field], getattr(part, field))
    yield from _special(part)


def _too_many(path: tuple[str, ...], what: str, items: Sized | None, limit: int) -> Iterator[Fault]:
    if items and len(items) > limit:
        yield path, f"{what}: there are {len(items):,}; Kubernetes allows {limit:,}"


def _bad_amounts(field: str, value: Any) -> Iterator[Fault]:
    if isinstance(value, tuple):
        value = dict(enumerate(value))
    amounts = value.items() if isinstance(value, dict) else [(None, value)]
    for key, amount in amounts:
        path = (field,) if key is None else (field, key)
        try:
            if to_millis(amount) < 0:
                yield path, f"{field}: {amount} is negative"
        except QuantityError as error:
            yield path, f"{field}: {error}"


def _special(part: schema.Fields) -> Iterator[Fault]:
    match part:
        case shapes.AttributeValue():
            yield from _attribute(part)
        case shapes.BasicDevice():
            properties = [*(part.attributes or ()), *(part.capacity or ())]
            yield from _too_many((), "attributes and capacities", properties, MAX_PROPERTIES)
        case shapes.SliceSpec():
            yield from _repeated("devices", part.devices)
            # Since Kubernetes 1.35 counters have slices of their own, where each set may have 32.
            sets = part.shared_counters if part.devices else None
            counters = [name for each in sets or () for name in each.counters or ()]
            yield from _too_many(("sharedCounters",), "counters", counters, MAX_SLICE_COUNTERS)
        case shapes.Cel():
            text = (part.expression or "").encode(errors="replace")
            yield from _too_many(("expression",), "bytes of CEL", text, MAX_EXPRESSION_BYTES)
        case shapes.Wanted():
            yield from _wanted(part)
        case shapes.DeviceClaim():
            yield from _repeated("requests", part.requests)
            yield from _constraints(part)
    selector = part.node_selector if isinstance(part, shapes.Reachable) else None
    if selector and len(selector.node_selector_terms or ()) != 1:
        yield ("nodeSelector",), "the nodeSelector of a slice or device must have exactly one term"


def _attribute(value: shapes.AttributeValue) -> Iterator[Fault]:
    single = value.string, value.int, value.bool, value.version
    lists = value.strings, value.ints, value.bools, value.versions
    if sum(each is not None for each in single) + sum(map(bool, lists)) != 1:
        yield (), "exactly one of string, int, bool, version must be set, or one list of them"
        return
    for version in value.versions or ([] if value.version is None else [value.version]):
        try:
            parse_version(version)
        except ValueError as error:
            yield ("versions" if value.versions else "version",), str(error)


def _wanted(part: shapes.Wanted) -> Iterator[Fault]:
    if part.allocation_mode and part.allocation_mode not in MODES:
        cause = f'allocationMode "{part.allocation_mode}" is not one of {", ".join(MODES)}'
        yield ("allocationMode",), cause
    if part.count and part.allocation_mode == "All":
        yield ("count",), "count cannot be given with allocationMode All"
    for position, each in enumerate(part.tolerations or ()):
        if each.operator in ("Gt", "Lt"):
            yield ("tolerations", position, "operator"), "a device's taint has no Gt or Lt"
    if part.count and part.count < 0:
        yield ("count",), f"count: {part.count} is negative"
    if isinstance(part, shapes.Request):
        yield from _repeated("firstAvailable", part.first_available)
        inner = shapes.Exactly.__struct_fields__, shapes.Exactly.__struct_encode_fields__
        for field, name in () if part.device_class_name else zip(*inner, strict=True):
            if getattr(part, field):
                yield (name,), f'{name} belongs under "exactly" or "firstAvailable"'
    elif not part.device_class_name:
        yield (), "deviceClassName is missing"


def _repeated(
    field: str, parts: Iterable[shapes.Device | shapes.Request | shapes.Subrequest] | None
) -> Iterator[Fault]:
    seen = set()
    for position, part in enumerate(parts or ()):
        if part.name and part.name in seen:
            yield (field, position, "name"), f'{field}: the name "{part.name}" is used twice'
        seen.add(part.name)


def _constraints(claim: shapes.DeviceClaim) -> Iterator[Fault]:
    requests = claim.requests or ()
    names = {request.name for request in requests}
    names |= {f"{r.name}/{each.name}" for r in requests for each in r.first_available or ()}
    for position, constraint in enumerate(claim.constraints or ()):
        path = "constraints", position
        for name in constraint.requests or ():
            if name not in names:
                yield (*path, "requests"), f'the claim has no request "{name}"'
        attribute = constraint.match_attribute or constraint.distinct_attribute
        if attribute and "/" not in attribute:
            yield (
                path,
                f'the attribute "{attribute}" needs its domain, as in "gpu.example.com/model"',
            )
