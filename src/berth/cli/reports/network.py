"""The trees of domains as tables, with a bar for each domain's cards."""

from berth.cli.common.terminal import Cell, echo, echo_table, listed, safe, styled
from berth.model.topology import level_word
from berth.model.words import counted
from berth.offline.results import Domain, Network

_BAR = 20
_MOST_DOMAINS_SHOWN = 100
_MOST_NODES_NAMED = 3


def echo_network(network: Network, show_all: bool) -> None:
    for tree in network.trees:
        levels = " > ".join(map(level_word, tree.levels))
        echo(f"{styled(tree.name, bold=True)}: {safe(levels)} > node")
        shown = tree.domains if show_all else _widest(tree.domains)
        header = ["DOMAIN", "LEVEL", "NODES", "IDLE", "CARDS", "FREE", "IN USE"]
        echo_table(header, list(map(_row, shown)), right=range(2, 6))
        if hidden := len(tree.domains) - len(shown):
            echo(f"{counted(hidden, 'narrower domain')}; --all shows them")
        echo()
    if not network.trees:
        echo("No Topology, HyperNode or well-known label says how these nodes are connected.")
    elif network.outside:
        names = listed(network.outside, _MOST_NODES_NAMED, show_all)
        echo(safe(f"In no domain, for want of a label: {names}"))


def _widest(domains: list[Domain]) -> list[Domain]:
    """Whole levels, and at least the first."""
    depths = sorted(each.depth for each in domains)
    cut = depths[_MOST_DOMAINS_SHOWN] if len(depths) > _MOST_DOMAINS_SHOWN else depths[-1] + 1
    return [each for each in domains if each.depth < max(cut, 1)]


def _row(domain: Domain) -> list[str | Cell]:
    used = round(_BAR * (1 - domain.free / domain.cards)) if domain.cards else 0
    return [
        "  " * domain.depth + domain.path.rpartition("/")[2],
        domain.level,
        *(f"{count:,}" for count in (domain.nodes, domain.idle, domain.cards)),
        f"{domain.free:,.1f}".removesuffix(".0"),
        ("#" * used).ljust(_BAR, ".") if domain.cards else "-",
    ]
