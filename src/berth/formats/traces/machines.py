"""The nodes for a trace that lists none, reduced to what a log's jobs ask for."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from berth.formats.errors import InputError
from berth.formats.traces.tres import amount
from berth.model.cards import Cards
from berth.model.devices import Slice
from berth.model.frozen import EMPTY, FrozenMap, of_type
from berth.model.node import Node
from berth.model.objects import ClusterObject
from berth.model.resources import CPU, MEMORY, gpus_in, is_accelerator_class
from berth.model.selectors import Labels

MOST_GPUS = 100_000
"""On one node, which may stand for a whole cluster without node boundaries."""
MOST_NODES = 100_000
PLENTY = 2**50
"""Of what a node does not limit."""
MODEL = "nvidia.com/gpu.product"
SHAPES = "64x8 for 64 nodes of 8 GPUs, or 64x8,cpu=96,mem=768G"
_SHAPE = re.compile(
    r"([0-9]{1,9}) ?(?:[x*\u00d7]|nodes? of) ?([0-9]{1,9})(?: ?GPUs?)?((?:, ?\w+=[^,]+)*)",
    re.IGNORECASE,
)


class Machine(NamedTuple):
    """A node. CPUs or memory that are not given limit nothing."""

    name: str
    gpus: int
    cpu: int | None = None
    """Thousandths."""
    memory: int | None = None
    labels: Labels = EMPTY


def is_shape(text: str) -> bool:
    """Whether it is meant as one, rather than as a file's name."""
    return re.match(r"[0-9]+($| ?[x*\u00d7] ?[0-9]+($|[^.])| nodes?\b)", text, re.I) is not None


def of_shape(text: str) -> list[Machine]:
    """Several kinds are joined by `+`."""
    machines: list[Machine] = []
    try:
        for part in text.split("+"):
            count, like = _kind(part.strip())
            if len(machines) + count > MOST_NODES:
                raise ValueError(f"there are more than the limit of {MOST_NODES:,} nodes")
            numbers = range(len(machines), len(machines) + count)
            machines += (like._replace(name=f"node-{number:05}") for number in numbers)
    except ValueError as error:
        raise InputError("--nodes", None, str(error)) from None
    return machines


def _kind(text: str) -> tuple[int, Machine]:
    if not (found := _SHAPE.fullmatch(text)):
        raise ValueError(f'"{text:.80}" is not a shape such as {SHAPES}')
    if int(found[2]) > MOST_GPUS:
        raise ValueError(f"a node has more than the limit of {MOST_GPUS} GPUs")
    given = dict(each.strip().split("=", 1) for each in found[3].split(",")[1:])
    if unknown := sorted(given.keys() - {"cpu", "mem", "model"}):
        raise ValueError(f"a shape takes cpu, mem and model, not {unknown[0]:.40}")
    cpu = round(amount(given["cpu"]) * 1000) if "cpu" in given else None
    memory = round(amount(given["mem"], "M")) if "mem" in given else None
    if max(cpu or 0, memory or 0) > PLENTY:
        raise ValueError(f'"{text:.80}" has more CPUs or memory than any node')
    labels = FrozenMap({MODEL: given["model"].upper()}) if "model" in given else EMPTY
    return int(found[1]), Machine("", int(found[2]), cpu, memory, labels)


def of_dump(nodes: Iterable[Node], objects: Iterable[ClusterObject]) -> list[Machine]:
    """Empty, without taints, and with whole GPUs however they are offered. None is cordoned."""
    slices = (it for it in objects if isinstance(it, Slice) and is_accelerator_class(it.driver))
    devices = Counter(it.reach for each in slices for it in each.devices if not it.draws)
    machines = []
    for node in (node for node in nodes if not node.cordoned):
        cards, offered = of_type(Cards, node.details), node.allocatable
        shared = sum(map(len, cards.by_vendor.values())) if cards else 0
        gpus = shared or gpus_in(offered) // 1000 or devices[node.name]
        cpu, memory = offered.get(CPU, 0), offered.get(MEMORY, 0)
        machines.append(Machine(node.name, gpus, cpu, memory, node.labels))
    return machines
