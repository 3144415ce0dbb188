"""What drivers and the claim controller would do in a plan's what-if cluster."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from berth.engine.core import Engine
from berth.engine.messages import FactSeen
from berth.model.claims import Claim
from berth.model.devices import Slice
from berth.model.objects import Fact


def after_leaving(facts: Iterable[Fact], pods: Collection[str]) -> list[Fact]:
    """The facts once these pods have left their nodes."""
    return [fact.without(pods) if isinstance(fact, Claim) else fact for fact in facts]


def releases(engine: Engine, pod: str) -> list[FactSeen]:
    """The changes to its claims that would follow a bound pod's deletion."""
    ledger = engine.cluster.claims
    grant = engine.books.bookings[pod].grant(ledger)
    claims = (ledger.allocated.claims.get(each.key) for each in (grant.claims if grant else ()))
    return [FactSeen(claim.without({pod})) for claim in claims if claim]


def cloned_slices(facts: Iterable[Fact], like: str, nodes: Sequence[str]) -> Iterator[Slice]:
    """For each new node, pools of its own with the devices that are local to `like`."""
    slices = [fact for fact in facts if isinstance(fact, Slice)]
    newest: dict[tuple[str, str], int] = {}
    for each in sorted(slices, key=lambda each: each.generation):
        newest[each.driver, each.pool] = each.generation
    local = [
        each
        for each in slices
        if each.generation == newest[each.driver, each.pool]
        and (each.reach == like or any(device.reach == like for device in each.devices))
    ]
    sizes = Counter((each.driver, each.pool) for each in local)
    for node in nodes:
        for each in local:
            yield replace(
                each,
                name=f"{each.name} {node}",
                pool=node if each.pool == like else f"{each.pool}/{node}",
                slices_in_pool=sizes[each.driver, each.pool],
                reach=node,
                devices=tuple(replace(d, reach=node) for d in each.devices if d.reach == like),
            )
