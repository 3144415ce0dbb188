"""Values that make an object bad input, and those that are legal but rarely meant."""

from collections.abc import Iterator

from berth.formats.documents import Document
from berth.formats.dra import faults
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import closest
from berth.formats.kubernetes.pods import placement
from berth.formats.kubernetes.pods.requests import HUGE_PAGES, STANDARD_RESOURCES
from berth.formats.kubernetes.schema import Path, walk
from berth.formats.kubernetes.volumes import shapes as storage
from berth.formats.objects.nodes import to_node
from berth.model.quantities import QuantityError, show, to_millis
from berth.model.resources import CPU, PODS, is_bytes

_RESOURCE_LISTS: dict[type, tuple[str, ...]] = {
    schema.Requirements: ("requests", "limits"),
    schema.PodSpec: ("overhead",),
    schema.ContainerStatus: ("allocatedResources",),
    schema.NodeStatus: ("allocatable", "capacity"),
    schema.Overhead: ("podFixed",),
    storage.VolumeSpec: ("capacity",),
    schema.LimitRangeItem: ("min", "max", "default", "defaultRequest", "maxLimitRequestRatio"),
}
_QUANTITIES: dict[type, tuple[str, ...]] = {
    storage.StorageCapacity: ("capacity", "maximumVolumeSize"),
}

_OPTIONAL = ("",)
_CHOICES: dict[type, dict[str, tuple[str, ...]]] = {
    schema.Expression: {"operator": placement.NODE_OPERATORS},
    schema.LabelExpression: {"operator": placement.LABEL_OPERATORS},
    schema.Toleration: {
        "operator": placement.TOLERATION_OPERATORS + _OPTIONAL,
        "effect": placement.EFFECTS + _OPTIONAL,
    },
    schema.Taint: {"effect": placement.EFFECTS},
    schema.SpreadConstraint: {
        "whenUnsatisfiable": placement.SPREAD_ACTIONS,
        "nodeAffinityPolicy": placement.INCLUSION_POLICIES + _OPTIONAL,
        "nodeTaintsPolicy": placement.INCLUSION_POLICIES + _OPTIONAL,
    },
    schema.Port: {"protocol": ("TCP", "UDP", "SCTP", *_OPTIONAL)},
    schema.Container: {"restartPolicy": ("Always", "OnFailure", "Never", *_OPTIONAL)},
    schema.VolumeClaimSpec: {"volumeMode": storage.VOLUME_MODES + _OPTIONAL},
    storage.VolumeSpec: {"volumeMode": storage.VOLUME_MODES + _OPTIONAL},
    storage.StorageClass: {"volumeBindingMode": storage.BINDING_MODES + _OPTIONAL},
}

_COMMON_RESOURCES = (*STANDARD_RESOURCES, PODS, "nvidia.com/gpu", "amd.com/gpu")
_NICKNAMES = {"gpu": "nvidia.com/gpu", "gpus": "nvidia.com/gpu", "mem": "memory", "ram": "memory"}


def _amounts(value: schema.Fields) -> Iterator[tuple[Path, str, schema.Quantity]]:
    for path, part in walk(value):
        for field in _RESOURCE_LISTS.get(type(part), ()):
            for name, quantity in (schema.by_name(part)[field] or {}).items():
                yield (*path, field, name), name, quantity
        for field in _QUANTITIES.get(type(part), ()):
            yield (*path, field), "storage", schema.by_name(part)[field]


def check_quantities(document: Document, value: schema.Fields) -> None:
    for path, name, quantity in _amounts(value):
        try:
            millis = to_millis(quantity)
        except QuantityError as error:
            raise document.error(path, f"{name}: {error}") from None
        if millis < 0:
            raise document.error(path, f"{name}: {quantity} is negative")


def check(document: Document, value: schema.Fields) -> None:
    """Raise an `InputError` at the first value that has no meaning."""
    check_quantities(document, value)
    for path, part in walk(value):
        for field, choices in _CHOICES.get(type(part), {}).items():
            written = schema.by_name(part)[field] or ""
            if written not in choices:
                listed = ", ".join(filter(None, choices))
                found = f'"{written}" is not one of' if written else "is missing; it is one of"
                raise document.error((*path, field), f"{field} {found} {listed}")
        for index, mode in enumerate(getattr(part, "access_modes", None) or ()):
            if mode not in storage.ACCESS_MODES:
                cause = f'accessModes "{mode}" is not one of {", ".join(storage.ACCESS_MODES)}'
                raise document.error((*path, "accessModes", index), cause)
        for within, cause in faults.faults(part) if isinstance(part, faults.SUBJECTS) else ():
            raise document.error((*path, *within), cause)


def doubts(value: schema.Fields) -> Iterator[tuple[Path, str]]:
    if isinstance(value, schema.Node) and PODS not in to_node(value).allocatable:
        yield ("status", "allocatable"), 'this node can hold no pod; add "pods: 110" to allocatable'
    for path, name, quantity in _amounts(value):
        if meant := _meant_resource(name):
            yield path, f'unknown resource "{name}"; did you mean "{meant}"?'
        text = str(quantity).strip()
        # kubectl prints a fractional size such as 1.1Gi in thousandths, with ten digits or more.
        if is_bytes(name) and text.endswith("m") and to_millis(quantity) < 10**6:
            size = show(CPU, to_millis(quantity))
            yield path, f"{name}: {text} is {size} bytes; did you mean {text[:-1]}Mi?"


def _meant_resource(name: str) -> str | None:
    if name in _COMMON_RESOURCES or name.startswith(HUGE_PAGES):
        return None
    if "/" in name:
        meant = name.lower().removesuffix("s")
        return meant if meant in _COMMON_RESOURCES else None
    return _NICKNAMES.get(name.lower()) or closest(name, _COMMON_RESOURCES)
