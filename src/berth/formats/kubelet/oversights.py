"""What a node's hand-written annotations say in vain, though they can be used."""

from collections.abc import Iterator
from functools import lru_cache

import msgspec

from berth.formats.kubelet.annotations import ANNOTATIONS, NUMA_STOCK, TOPOLOGY, Layout
from berth.formats.kubelet.kubelet import Configuration
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import closest
from berth.model.cpus import Machine
from berth.model.resources import MEMORY

_Fields = dict[str, msgspec.Raw]


def oversights(annotations: schema.StringMap, machine: Machine | None) -> Iterator[tuple[str, str]]:
    """Each with the name of its annotation."""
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
