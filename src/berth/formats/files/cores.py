"""What a node's annotations mean in a set of files, which may hold only part of a cluster."""

from collections.abc import Iterator
from functools import cached_property, lru_cache

import msgspec
from msgspec.structs import replace

from berth.formats.files.inventory import Entry, Inventory
from berth.formats.kubelet.annotations import ANNOTATIONS, NUMA_STOCK, TOPOLOGY, Layout
from berth.formats.kubelet.containers import MIRROR
from berth.formats.kubelet.kubelet import Configuration
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import closest
from berth.model.cpus import Machine, Report, Unreadable
from berth.model.frozen import of_type
from berth.model.node import Node
from berth.model.resources import MEMORY

_Fields = dict[str, msgspec.Raw]


class CoreInputs:
    """Completes and checks what the input's nodes say of their cores."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory

    def completed(self, node: Node, entry: Entry) -> Node:
        """Annotations that cannot be used are an error in a manifest, and a warning in a dump."""
        if unreadable := of_type(Unreadable, node.details):
            path = ("metadata", "annotations", unreadable.annotation)
            if not entry.dumped:
                raise entry.document.error(path, f"{entry}: {unreadable}")
            warning = f"{entry} is scheduled by quantity: {unreadable}"
            self._inventory.warn(entry.document, path, warning)
        else:
            annotations = entry.object.metadata.annotations or {}
            for name, cause in _oversights(annotations, of_type(Machine, node.details)):
                path = ("metadata", "annotations", name)
                self._inventory.warn(entry.document, path, f"{entry}: {cause}")
        if (report := of_type(Report, node.details)) is None:
            return node
        # Only the CPU manager drops a departed pod's entry promptly, so only its word counts.
        strays = [uid for uid, held in report.pods.items() if held.cpus and uid not in self._uids]
        whole = replace(report, strays=tuple(strays))
        return replace(node, details=tuple(whole if d is report else d for d in node.details))

    @cached_property
    def _uids(self) -> set[str | None]:
        """Of all pods in the input, the finished and the replaced too."""
        entries = self._inventory.entries.values()
        objects = [each.object for entry in entries for each in (entry, entry.previous) if each]
        pods = [each.metadata for each in objects if isinstance(each, schema.Pod)]
        return {(pod.annotations or {}).get(MIRROR) or pod.uid for pod in pods}


def _oversights(
    annotations: schema.StringMap, machine: Machine | None
) -> Iterator[tuple[str, str]]:
    """What hand-written annotations say in vain, each with the name of its annotation."""
    if machine is None:
        for name in filter(annotations.get, ANNOTATIONS):
            yield name, f"{name} is ignored without {TOPOLOGY}"
    else:
        for slip in _slips(annotations[TOPOLOGY], machine.manages(MEMORY)):
            yield TOPOLOGY, slip


@lru_cache(maxsize=256)
def _slips(text: str, has_memory: bool) -> list[str]:
    """A field that resembles none may be one of kubelet's many, or a newer agent's."""
    outer = msgspec.json.decode(text, type=_Fields)
    inner = msgspec.json.decode(outer.get("kubelet", b"{}"), type=_Fields | None) or {}
    settings, slips = Configuration.__struct_encode_fields__, []
    for fields, known in ((outer, Layout.__struct_encode_fields__), (inner, settings)):
        for field in (field for field in fields if field not in known):
            if field in settings:
                slips.append(f'"{field}" in {TOPOLOGY} is ignored; it belongs under "kubelet"')
            elif meant := closest(field, known, 0.9):
                slips.append(f'"{field:.60}" in {TOPOLOGY} is ignored; did you mean "{meant}"?')
    config = msgspec.json.decode(text, type=Layout).kubelet
    if config and config.memory_manager_policy == "Static" and not has_memory:
        slips.append(f"its Static memory policy is not followed, as {NUMA_STOCK} lists no memory")
    return slips
