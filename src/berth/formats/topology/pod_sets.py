"""Kueue's annotations on a pod template, and the rules by which its webhook checks them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise

import msgspec

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import is_label_key
from berth.formats.topology.ranks import whole_number
from berth.model.topology import PodSetTopology

KUEUE = "kueue.x-k8s.io/"
ADMITTED = KUEUE + "workload"
_REQUIRED, _PREFERRED, _UNCONSTRAINED = _MODES = tuple(
    f"{KUEUE}podset-{each}-topology" for each in ("required", "preferred", "unconstrained")
)
_SLICE_LEVEL, _SLICE_SIZE = KUEUE + "podset-slice-required-topology", KUEUE + "podset-slice-size"
_LAYERS, _GROUP = _SLICE_LEVEL + "-constraints", KUEUE + "podset-group-name"
ANNOTATIONS = frozenset((*_MODES, _SLICE_LEVEL, _SLICE_SIZE, _LAYERS, _GROUP))
MOST_LAYERS = 3
_BOOLEANS = ("1", "t", "T", "TRUE", "true", "True", "0", "f", "F", "FALSE", "false", "False")


class InvalidRequest(Exception):
    """Its text says why Kueue would refuse the pod set."""


class Layer(schema.Fields, frozen=True):
    """So many pods share a domain of that level."""

    topology: str = ""
    size: schema.Int32 = 0


def request_of(metadata: schema.Metadata | None) -> PodSetTopology | None:
    """Raises `InvalidRequest`."""
    if metadata is None or ANNOTATIONS.isdisjoint(metadata.annotations or ()):
        return None
    marks = schema.strings(metadata.annotations)
    if len(modes := [key for key in _MODES if key in marks]) > 1:
        raise InvalidRequest(f"{modes[0]} and {modes[1]} exclude each other")
    if marks.get(_UNCONSTRAINED, "true") not in _BOOLEANS:
        raise InvalidRequest(f"{_UNCONSTRAINED} must be true or false")
    level, group = marks.get(_REQUIRED, marks.get(_PREFERRED)), marks.get(_GROUP)
    if level is not None and not is_label_key(level):
        raise InvalidRequest(f'{modes[0]} must be the name of a label, not "{level[:80]}"')
    if group is not None and level is None:
        raise InvalidRequest(f"{_GROUP} needs a required or a preferred topology")
    if group and group.isascii() and group.isdigit():
        raise InvalidRequest(f"{_GROUP} must not be a number")
    request = PodSetTopology(level or "", _REQUIRED in marks, group or "", _slices(marks))
    check(request)
    return request


def pending_request(metadata: schema.Metadata | None) -> PodSetTopology | None:
    """Once Kueue admits a pod, it has made its request a node selector."""
    is_admitted = metadata is not None and ADMITTED in (metadata.annotations or ())
    return None if is_admitted else request_of(metadata)


def asks_for_domains(metadata: schema.Metadata | None) -> bool:
    try:
        request = pending_request(metadata)
    except InvalidRequest:
        return True
    return request is not None and bool(request.levels)


def _slices(marks: Mapping[str, str]) -> tuple[tuple[str, int], ...]:
    if _LAYERS in marks:
        if _SLICE_LEVEL in marks or _SLICE_SIZE in marks:
            raise InvalidRequest(f"{_LAYERS} excludes {_SLICE_LEVEL} and {_SLICE_SIZE}")
        try:
            layers = msgspec.json.decode(marks[_LAYERS], type=tuple[Layer, ...])
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            layers = ()
        if not layers:
            raise InvalidRequest(f"{_LAYERS} must be a JSON list of topologies and sizes")
        return tuple((each.topology, each.size) for each in layers)
    if (_SLICE_LEVEL in marks) != (_SLICE_SIZE in marks):
        raise InvalidRequest(f"{_SLICE_LEVEL} and {_SLICE_SIZE} must be set together")
    size = whole_number(marks.get(_SLICE_SIZE, "").removeprefix("+"))
    return ((marks[_SLICE_LEVEL], size or 0),) if _SLICE_LEVEL in marks else ()


def check(request: PodSetTopology) -> None:
    slices = request.slices
    if slices and request.group:
        raise InvalidRequest("a pod set in a group cannot have slices")
    if len(slices) > MOST_LAYERS:
        raise InvalidRequest(f"slices can have at most {MOST_LAYERS} layers")
    if len(dict(slices)) < len(slices):
        raise InvalidRequest("two layers of its slices name the same level")
    for level, size in slices:
        if not is_label_key(level):
            raise InvalidRequest(f'a slice\'s level must name a label, not "{level[:80]}"')
        if size < 1:
            raise InvalidRequest("a slice's size must be a whole number from 1")
    for (_, outer), (_, inner) in pairwise(slices):
        if outer % inner:
            raise InvalidRequest(f"slices of {inner:,} do not divide those of {outer:,}")


def faults(pod_sets: Mapping[str, tuple[int, PodSetTopology]]) -> Iterator[str]:
    """What only all the pod sets of a workload show, each given with its count."""
    groups: defaultdict[str, list[tuple[int, PodSetTopology]]] = defaultdict(list)
    for count, request in pod_sets.values():
        if request.slices and 0 < count < request.slices[0][1]:
            yield f"a slice of {request.slices[0][1]:,} is larger than its pod set of {count:,}"
        if request.group:
            groups[request.group].append((count, request))
    for name, members in groups.items():
        subject = f'the pod set group "{name[:80]}"'
        if len(members) != 2:
            yield f"{subject} needs exactly two pod sets, and has {len(members):,}"
        elif all(count != 1 for count, _ in members):
            yield f"{subject} needs a pod set of one pod"
        elif members[0][1] != members[1][1]:
            yield f"the pod sets of {subject} must ask for the same topology"
