"""The values that a tiny cluster is made of."""

from typing import NamedTuple

CARD_MEMORY, CARD_SLOTS = 16000, 3
NUMA_CPUS = (1, 2, 3), (4, 5, 6, 7)
"""CPU 0 is reserved."""
PRIORITY = 50
"""The waiting job's."""


class Node(NamedTuple):
    name: str
    zone: str
    cpu: int
    gpus: int
    """Counted plainly."""
    cards: int
    """For shares."""
    devices: tuple[tuple[str, int], ...]
    """For claims: each one's model and NUMA node."""
    disks: tuple[int, ...]
    attachable: int
    static: bool
    """Its kubelet keeps exclusive CPUs within one NUMA node."""


class Ask(NamedTuple):
    cpu: int
    memory: int
    gpus: int
    port: bool
    share: tuple[int, int] | None
    """Memory and cores."""
    claim: tuple[int, str, bool] | None
    """How many devices, of which model, and whether of one NUMA node."""
    disk: int
    attaches: bool
    pinned: bool
    app: str
    shuns: str
    """An app that must not be on its node."""
    spread: bool = False
    role: str = ""


class Choice(NamedTuple):
    card: int | None
    devices: tuple[int, ...]
    disk: int | None
    cpus: tuple[int, ...]


class Running(NamedTuple):
    name: str
    ask: Ask
    """With a role, it is a member of the old gang."""
    node: Node
    choice: Choice
    priority: int
    born: int
    queue: str
    covered: bool
    """By the budget."""


class Gang(NamedTuple):
    minimum: int
    minima: dict[str, int]


class Case(NamedTuple):
    nodes: tuple[Node, ...]
    members: tuple[Ask, ...]
    gang: Gang | None
    topology: bool
    """The members of each role are in one zone."""
    running: tuple[Running, ...] = ()
    old_gang: Gang | None = None
    budget: int = 0
    quota: dict[str, int] | None = None
