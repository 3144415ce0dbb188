"""The trees of domains, each with its nodes and free cards."""

from berth.fit.cluster import Cluster
from berth.model.topology import level_word
from berth.picture import values


class NetworkDrawing:
    """It keeps the trees as they were when it was made, however long the nodes take to draw."""

    def __init__(self, cluster: Cluster) -> None:
        self._trees = [it for it in cluster.network.trees if it.levels and it.covers.any()]
        self._columns = dict(cluster.table.columns)
        self._domains: list[dict[tuple[int, ...], values.Domain]] = [{} for _ in self._trees]

    def add(self, node: values.Node) -> None:
        """Counts it in its domains, and notes the narrowest on it."""
        column = self._columns[node.name]
        if not (trees := [at for at, tree in enumerate(self._trees) if tree.covers[column]]):
            return
        cards = [card for bank in node.banks if bank.is_accelerator for card in bank.cards]
        total = sum(card.size for card in cards)
        free = sum(card.free for card in cards if not card.stranded)
        for at in reversed(trees):
            numbers: tuple[int, ...] = ()
            for level in self._trees[at].levels:
                numbers += (level.of_node.item(column),)
                if (path := level.domains.value(column)) is None:
                    break
                if (domain := self._domains[at].get(numbers)) is None:
                    word = level_word(level.key)
                    domain = self._domains[at][numbers] = values.Domain(
                        path, word, len(numbers) - 1
                    )
                domain.nodes, domain.idle = domain.nodes + 1, domain.idle + (0 < total == free)
                domain.cards, domain.free = domain.cards + total, round(domain.free + free, 3)
                node.domain = path

    def trees(self) -> list[values.Tree]:
        return [
            values.Tree(tree.name, [it.key for it in tree.levels], [own[it] for it in sorted(own)])
            for tree, own in zip(self._trees, self._domains, strict=True)
        ]
