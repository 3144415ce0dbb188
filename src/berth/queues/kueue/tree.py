"""Cohorts and ClusterQueues as trees, and the arithmetic of lending and borrowing in them.

Each pair of a flavor and a resource has a slot, which is its index in every list of one tree.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from berth.queues.kueue.values import ClusterQueue, Cohort, Setup, Workload

Pair = tuple[str, str]
"""A flavor and a resource."""
Usage = tuple[tuple[int, int], ...]
"""Slots, each with an amount."""
Member = tuple[ClusterQueue | Cohort, str]
"""With the fault that cuts it off from its cohort, if there is one."""

DIALECT = "kueue"
DEEPEST = 64


class Holder(NamedTuple):
    """A workload with quota. These sort as Kueue takes its victims: by priority, newest first."""

    priority: int
    age: tuple[float, int, str]
    number: int
    """Its place among all workloads."""
    workload: Workload
    queue: "Node"
    usage: Usage
    slots: frozenset[int]


class Node:
    """A cohort or a ClusterQueue, with its quota and usage in every slot."""

    __slots__ = (
        *("spec", "name", "parent", "lineage", "cohorts", "queues", "tree", "height", "stopped"),
        *("nominal", "quota", "kept", "limit", "potential", "listed", "usage"),
        *("lendable", "share", "borrows", "shares_without", "holders", "holders_of"),
    )  # fmt: skip

    def __init__(self, spec: ClusterQueue | Cohort, parent: "Node | None", tree: "Tree") -> None:
        self.spec, self.name, self.parent, self.tree = spec, spec.name, parent, tree
        self.lineage: tuple[Node, ...] = (self, *parent.lineage) if parent else (self,)
        """Itself, and the cohorts up to the root."""
        self.cohorts: list[Node] = []
        self.queues: list[Node] = []
        """Only the active ones. The others still lend, and nothing is reclaimed from them."""
        self.height = 0
        self.stopped = ""
        """Why a ClusterQueue admits nothing: a clause that follows its name."""
        width = len(tree.pairs)
        self.nominal, self.usage = [0] * width, [0] * width
        self.quota = [0] * width
        """Its own, and what its members lend."""
        self.kept = [0] * width
        """The part of `quota` that it does not lend."""
        self.limit: list[int | None] = [None] * width
        self.potential = [0] * width
        """What would be available if nothing were used."""
        self.listed: dict[int, None] = {}
        self.lendable: list[tuple[list[int], int]] = []
        """For each resource: its slots, and how much of it the cohort above could lend."""
        self.share: float | None = None
        """Kept by `shares.share_of` until the usage changes, as are the next two."""
        self.borrows = False
        self.shares_without: dict[Usage, float] = {}
        self.holders: list[Holder] = []
        """A ClusterQueue's workloads with quota, the first to be evicted first."""
        self.holders_of: defaultdict[str, list[Holder]] = defaultdict(list)
        """The same, by flavor."""

    @property
    def rules(self) -> ClusterQueue:
        """Its spec, for a node that is known to be no cohort."""
        assert isinstance(self.spec, ClusterQueue)
        return self.spec

    @property
    def path(self) -> str:
        names = (node.name.replace(".", "_dot_") for node in reversed(self.lineage))
        return ".".join((DIALECT, *names))

    def __str__(self) -> str:
        return f'{type(self.spec).__name__} "{self.name}"'

    def add(self, usage: Usage, sign: int = 1) -> None:
        """Only what goes beyond the kept part is charged to the cohort above."""
        for slot, amount in usage:
            amount *= sign
            for node in self.lineage:
                before = node.usage[slot]
                node.usage[slot] = after = before + amount
                node.share = None
                if kept := node.kept[slot]:
                    amount = (after if after > kept else kept) - (before if before > kept else kept)
                    if not amount:
                        break

    def enlist(self, holder: Holder) -> None:
        """It makes it a candidate for preemption, and leaves the usage as it is."""
        for holders in self._lists_of(holder):
            insort(holders, holder)

    def delist(self, holder: Holder) -> None:
        for holders in self._lists_of(holder):
            del holders[bisect_left(holders, holder)]

    def _lists_of(self, holder: Holder) -> list[list[Holder]]:
        flavors = {self.tree.pairs[slot][0] for slot in holder.slots}
        return [self.holders, *(self.holders_of[each] for each in flavors)]

    def available(self, slot: int) -> int:
        """The least of `bounds`, and never below zero."""
        least, below = None, 0
        for node in self.lineage:
            used = node.usage[slot]
            if (limit := node.limit[slot]) is not None:
                room = below + node.quota[slot] + limit - used
                if least is None or room < least:
                    least = room
            if (unused := node.kept[slot] - used) > 0:
                below += unused
        return least if least is not None and least > 0 else 0

    def bounds(self, slot: int) -> Iterator[tuple["Node", int]]:
        """How much more each borrowing limit on the way up allows it, and then the root's quota."""
        below = 0
        for node in self.lineage:
            if (limit := node.limit[slot]) is not None:
                yield node, below + node.quota[slot] + limit - node.usage[slot]
            below += max(node.kept[slot] - node.usage[slot], 0)

    def fits(self, usage: Usage, may_borrow: bool = True) -> bool:
        for slot, amount in usage:
            if amount > self.available(slot):
                return False
            if not may_borrow and self.usage[slot] + amount > self.quota[slot]:
                return False
        return True

    def is_above_quota(self, slots: Iterable[int]) -> bool:
        for slot in slots:  # noqa: SIM110 (a generator takes thrice as long)
            if self.usage[slot] > self.quota[slot]:
                return True
        return False

    def borrowing_level(self, slot: int, amount: int) -> tuple[int, bool]:
        """The height of the lowest node whose quota has room, and whether that is below the root.
        Without one, the root's."""
        for node in self.lineage:
            if node.usage[slot] + amount <= node.quota[slot]:
                return node.height, node.parent is not None
            amount -= max(node.kept[slot] - node.usage[slot], 0)
        return self.lineage[-1].height, False


class Tree:
    """A root cohort with all below it, or a ClusterQueue alone. Trees share nothing."""

    def __init__(self, members: list[Member], held: Iterable[Pair], setup: Setup) -> None:
        """`members` come parents first.

        `held` are pairs that workloads hold, which a changed queue may no longer list."""
        listed = ((it.flavor, it.resource) for spec, _ in members for it in spec.quotas)
        self.pairs: list[Pair] = list(dict.fromkeys((*listed, *held)))
        self.slots = {pair: slot for slot, pair in enumerate(self.pairs)}
        self.setup = setup
        self.nodes: list[Node] = []
        self.queues: list[Node] = []
        cohorts: dict[str, Node] = {}
        for spec, fault in members:
            node = Node(spec, cohorts.get(spec.parent), self)
            self.nodes.append(node)
            if isinstance(spec, Cohort):
                cohorts[spec.name] = node
            else:
                self.queues.append(node)
                node.stopped = fault or _stopped(spec)
            if node.parent and not node.stopped:
                siblings = node.parent.cohorts if isinstance(spec, Cohort) else node.parent.queues
                siblings.append(node)
        self.root = self.nodes[0]
        for node in reversed(self.nodes):
            self._sum_quota(node)
        for node in self.nodes:
            self._limit(node)
        for node in self.queues:
            node.add(tuple((self.slots[each[:2]], each[2]) for each in node.rules.reported))

    def _sum_quota(self, node: Node) -> None:
        """After its members."""
        for quota in node.spec.quotas:
            slot = self.slots[quota.flavor, quota.resource]
            node.listed[slot] = None
            node.nominal[slot] = quota.nominal
            node.quota[slot] += quota.nominal
            node.limit[slot] = quota.borrowing_limit
            if quota.lending_limit is not None and node.parent:
                node.kept[slot] = max(node.quota[slot] - quota.lending_limit, 0)
        if node.cohorts or node.queues:
            node.height = 1 + max((each.height for each in node.cohorts), default=0)
        if parent := node.parent:
            parent.listed |= node.listed
            for slot in node.listed:
                parent.quota[slot] += node.quota[slot] - node.kept[slot]

    def _limit(self, node: Node) -> None:
        """After its cohort, and before any usage."""
        if node.parent is None:
            node.limit = [0] * len(self.pairs)  # It has nobody to borrow from.
        node.potential = [node.available(slot) for slot in range(len(self.pairs))]
        lendable: defaultdict[str, int] = defaultdict(int)
        slots: defaultdict[str, list[int]] = defaultdict(list)
        for slot, (_, resource) in enumerate(self.pairs) if node.parent else ():
            lendable[resource] += node.lineage[1].potential[slot]
            slots[resource] += [slot] if slot in node.listed else []
        node.lendable = [(slots[it], amount) for it, amount in lendable.items() if slots[it]]


def _stopped(spec: ClusterQueue) -> str:
    return f"is stopped by its stopPolicy {spec.stop}" if spec.stop != "None" else spec.inactive


def trees_of(setup: Setup, held: Mapping[str, Iterable[Pair]]) -> list[Tree]:
    """By the names of their roots. `held` is by ClusterQueue.

    A ClusterQueue that is at fault, or is below a cohort that is, stands alone and is stopped.
    """
    cohorts = dict(setup.cohorts)
    parents = [each.parent for each in cohorts.values()]
    for parent in filter(None, parents + [each.parent for each in setup.cluster_queues.values()]):
        cohorts.setdefault(parent, Cohort(parent))
    faults = {name: _fault_above(name, cohorts) for name in cohorts}
    below: defaultdict[str, list[Member]] = defaultdict(list)
    for name in sorted(cohorts):
        if not faults[name]:
            below[cohorts[name].parent].append((cohorts[name], ""))
    for _, queue in sorted(setup.cluster_queues.items()):
        fault = f"is invalid: {queue.fault}" if queue.fault else faults.get(queue.parent, "")
        below["" if fault else queue.parent].append((queue, fault))

    def family(member: Member) -> Iterator[Member]:
        yield member
        for child in below[member[0].name] if isinstance(member[0], Cohort) else ():
            yield from family(child)

    trees = []
    for root in sorted(below[""], key=lambda member: member[0].name):
        members = list(family(root))
        queues = [spec for spec, _ in members if isinstance(spec, ClusterQueue)]
        pairs = [pair for spec in queues for pair in held.get(spec.name, ())]
        pairs += (each[:2] for spec in queues for each in spec.reported)
        trees.append(Tree(members, pairs, setup))
    return trees


def cycles_of(cohorts: Mapping[str, Cohort]) -> Iterator[list[str]]:
    """Each once, and with its first name again at its end."""
    seen: set[str] = set()
    for name in sorted(cohorts):
        chain = []
        while name in cohorts and name not in seen:
            seen.add(name)
            chain.append(name)
            name = cohorts[name].parent
        if name in chain:
            yield [*chain[chain.index(name) :], name]


def _fault_above(name: str, cohorts: Mapping[str, Cohort]) -> str:
    """A clause that follows the name of a ClusterQueue in this cohort."""
    chain: list[str] = []
    while name:
        if name in chain:
            cycle = " -> ".join((*chain[chain.index(name) :], name))
            return f"is below a cycle of Cohorts: {cycle}"
        if fault := cohorts[name].fault:
            return f'is below the Cohort "{name}", which is invalid: {fault}'
        if len(chain) == DEEPEST:
            return f"is below more than {DEEPEST} levels of Cohorts, which is Berth's limit"
        chain.append(name)
        name = cohorts[name].parent
    return ""
