"""Free capacity is stranded if no pod like those that run or wait could be given it."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from berth.model.cards import Card
from berth.model.claims import PodClaims
from berth.model.demand import NodeAffinity, Toleration
from berth.model.frozen import of_type
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.resources import CPU, MEMORY, PODS, Resources, is_accelerator
from berth.model.shares import Shares

Size = tuple[int, int]
"""CPU and memory."""


class _Placement(NamedTuple):
    affinity: NodeAffinity | None
    tolerations: tuple[Toleration, ...]

    def allows(self, node: Node) -> bool:
        return (self.affinity is None or self.affinity.matches(node)) and all(
            taint.effect == "PreferNoSchedule" or any(t.tolerates(taint) for t in self.tolerations)
            for taint in node.taints
        )


class MinRequests:
    """The least that pods ask for. Daemons do not count, as they are on their nodes already."""

    def __init__(self) -> None:
        self._seen: set[object] = set()
        self._memory: dict[_Placement, int] = {}
        self._beside_cards: dict[_Placement, list[Size]] = {}
        """None in a list is at least as large as another in both."""
        self._card_mib = self._card_percent = math.inf

    def learn(self, pod: Pod) -> None:
        requests = pod.demand.resources
        shares, claims = of_type(Shares, pod.details), of_type(PodClaims, pod.details) is not None
        placement = _Placement(pod.demand.node_affinity, pod.demand.tolerations)
        key = requests, shares, claims, placement
        if key in self._seen or pod.is_node_bound or not requests:
            return
        self._seen.add(key)
        size = requests.get(CPU, 0), requests.get(MEMORY, 0)
        self._memory[placement] = min(self._memory.get(placement, size[1]), size[1])
        if shares or claims or any(map(is_accelerator, requests)):
            sizes = self._beside_cards.get(placement, ())
            self._beside_cards[placement] = _smallest([*sizes, size])
        for ask in shares.asks if shares else ():
            if ask.memory:
                self._card_mib = min(self._card_mib, ask.memory)
            else:
                self._card_percent = min(self._card_percent, ask.percent)

    def strands_cores(self, node: Node, used: Mapping[str, int]) -> str:
        if (closed := _closed(node, used)) or not self._memory:
            return closed
        memory = _free(node.allocatable, used, MEMORY)
        why = "taints or selectors keep every pod off"
        for placement, least in self._memory.items():
            if placement.allows(node):
                if least <= memory:
                    return ""
                why = "too little memory is left for any pod"
        return why

    def strands_cards(self, node: Node, used: Mapping[str, int]) -> str:
        if (closed := _closed(node, used)) or not self._beside_cards:
            return closed
        cpu, memory = (_free(node.allocatable, used, name) for name in (CPU, MEMORY))
        lacking = ""
        for placement, sizes in self._beside_cards.items():
            if placement.allows(node):
                fed = [size for size in sizes if size[0] <= cpu]
                if any(size[1] <= memory for size in fed):
                    return ""
                lacking = "memory" if fed else lacking or "CPU"
        if not lacking:
            return "taints or selectors keep off every pod that asks for cards"
        return f"too little {lacking} is left for any pod that asks for cards"

    def strands_rest(self, card: Card, slots: int, memory: int) -> str:
        """`slots` and `memory` are what is taken of it."""
        if not card.healthy or card.cordoned:
            return "the card is cordoned" if card.cordoned else "the card is unhealthy"
        if not slots:
            return ""
        if slots >= card.slots:
            return "the card has no slot left"
        least = min(self._card_mib, (card.memory or 1) * self._card_percent / 100)
        return "no share is that small" if card.memory - memory < least < math.inf else ""


def _closed(node: Node, used: Mapping[str, int]) -> str:
    if node.cordoned:
        return "the node is cordoned"
    is_full = PODS in node.allocatable and not _free(node.allocatable, used, PODS)
    return "the node has no pod slot left" if is_full else ""


def _free(offered: Resources, used: Mapping[str, int], name: str) -> int:
    return max(offered.get(name, 0) - used.get(name, 0), 0)


def _smallest(sizes: Iterable[Size]) -> list[Size]:
    kept: list[Size] = []
    for size in sorted(sizes):
        if not kept or size[1] < kept[-1][1]:
            kept.append(size)
    return kept
