"""The links of a machine's cards, in the manner of `nvidia-smi topo -m`."""

from collections.abc import Iterator, Sequence

from berth.cli.common.terminal import safe
from berth.model.answers import Result
from berth.model.cards import NO_NUMA, Cards
from berth.model.links import link_name

_LEGEND = (
    "NV#  so many NVLinks    PIX  one PCIe switch    PXB  several    PHB  one host bridge",
    "NODE  one NUMA node    SYS  across NUMA nodes    ?  unknown",
)


class LinkedCard(Result, frozen=True):
    """One card, and its links by the names that `nvidia-smi topo -m` gives them."""

    id: str
    index: int
    numa: int | None
    links: dict[str, str]
    """By the other card's id."""
    nics: dict[str, str]


def linked_cards(cards: Cards | None) -> list[LinkedCard]:
    """Those whose links were reported, as inferred ones would seem worse than they are."""
    found = []
    for word, present in cards.by_vendor.items() if cards else ():
        if not cards or (links := cards.links.get(word)) is None or links.inferred:
            continue
        for position, card in enumerate(present):
            scores = zip(present, links.scores[position], strict=True)
            peers = {other.id: link_name(score) for other, score in scores if other is not card}
            nics = {name: link_name(each[position]) for name, each in links.nics.items()}
            numa = None if card.numa <= NO_NUMA else card.numa
            found.append(LinkedCard(card.id, card.index, numa, peers, nics))
    return found


def draw_links(cards: Sequence[LinkedCard]) -> Iterator[str]:
    if not cards:
        return
    rows = [["", *(f"GPU{card.index}" for card in cards), *map(safe, cards[0].nics), "NUMA"]]
    for card in cards:
        peers = (card.links.get(other.id, "X") for other in cards)
        numa = "?" if card.numa is None else str(card.numa)
        rows.append([f"GPU{card.index}", *peers, *card.nics.values(), numa])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield "\nLinks"
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
    yield ""
    yield from _LEGEND
