"""What storage drivers and controllers would do in a plan's what-if cluster."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from berth.engine.core import Engine
from berth.engine.messages import FactGone
from berth.fit.volumes.needs import volumes_of
from berth.model.objects import Fact
from berth.model.pod import Pod
from berth.model.selectors import Selector
from berth.model.volumes import Attachment, NodeDrivers, StoragePool, VolumeClaim


def after_leaving(facts: Iterable[Fact], pods: Collection[str], gone: Iterable[Pod]) -> list[Fact]:
    """The claims that `pods` own go with them, and the volumes of those `gone` are detached."""
    facts = list(facts)
    volumes = {fact.key: fact.volume for fact in facts if isinstance(fact, VolumeClaim)}
    detached = {
        (pod.node, volumes.get((pod.namespace, each.claim_name(pod.name))))
        for pod in gone
        for each in volumes_of(pod)
    }
    return [
        fact
        for fact in facts
        if not (isinstance(fact, VolumeClaim) and fact.owner in pods)
        and not (isinstance(fact, Attachment) and (fact.node, fact.volume) in detached)
    ]


def releases(engine: Engine, pod: str) -> list[FactGone]:
    """The attachments that would go after a bound pod's deletion."""
    ledger, held = engine.cluster.volumes, engine.books.bookings[pod]
    grant = held.grant(ledger)
    return [
        FactGone(Attachment, attachment.key)
        for use in (grant.uses if grant else ())
        for attachment in ledger.bindings.attachments_of(use.key, held.node)
    ]


def cloned(facts: Iterable[Fact], like: str, nodes: Sequence[str]) -> Iterator[Fact]:
    """Each new node has the drivers of `like`, and pools of its own like those local to that."""
    for fact in facts:
        if isinstance(fact, NodeDrivers) and fact.node == like:
            yield from (replace(fact, node=node) for node in nodes)
        elif isinstance(fact, StoragePool) and _renamed(fact.nodes, like, "") != fact.nodes:
            for node in nodes:
                name, selector = f"{fact.name} {node}", _renamed(fact.nodes, like, node)
                yield replace(fact, name=name, nodes=selector)


def _renamed(selector: Selector, old: str, new: str) -> Selector:
    return Selector(
        tuple(
            replace(each, values=(new,)) if (each.operator, each.values) == ("In", (old,)) else each
            for each in selector.requirements
        )
    )
