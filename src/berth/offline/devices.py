"""`berth devices`: the cluster's devices, who holds them, and what is free."""

from collections.abc import Iterator

from berth.engine.api import Engine
from berth.fit.claims.matching import selects
from berth.fit.claims.survey import State, survey
from berth.formats.errors import InputError
from berth.model.answers import GpuModel, Result
from berth.model.claims import ClaimKey
from berth.model.devices import EVERYWHERE, Reach, Scalar
from berth.model.quantities import from_millis
from berth.model.shares import Load
from berth.offline.arguments import Progress, Sources, collector_paused
from berth.offline.scenario import read_scenario
from berth.offline.shares import card_uses, guess_warnings
from berth.picture.gpus import Survey, by_model


class Holder(Result, frozen=True):
    """A claim that holds a device, and the pods that use the claim."""

    claim: str | None
    """As `namespace/name`, like the pods."""
    pods: tuple[str, ...]


class ListedDevice(Result, frozen=True):
    """One row of `berth devices`."""

    source: str
    """What publishes it, such as `ResourceSlice`."""
    node: str | None
    """None if it is not local to one node."""
    reach: str
    """In words: the node, or the nodes that can use it."""
    driver: str
    pool: str | None
    device: str
    state: State
    capacity: dict[str, str]
    free: dict[str, str]
    holders: tuple[Holder, ...]
    attributes: dict[str, Scalar | tuple[Scalar, ...]]
    taints: tuple[str, ...] = ()


class Devices(Result, frozen=True):
    """What `berth devices` reports."""

    devices: list[ListedDevice]
    warnings: list[str]
    gpus: tuple[GpuModel, ...] = ()
    """All of them, by model. Empty with a selector."""


def devices(
    *sources: Sources, select: str | None = None, progress: Progress | None = None
) -> Devices:
    """With `select`, only the devices for which that CEL expression holds."""
    if select is not None:
        _check_selector(select)
    with collector_paused():
        scenario = read_scenario(sources, progress)
        engine, warnings = scenario.engine(), scenario.warnings
        listed = [*_published(engine, select, warnings), *_shared(engine, select, warnings)]
        cards = Survey(engine) if select is None else None
        listed += _counted(cards) if cards else ()
        models = by_model(cards) if cards else ()
    listed.sort(key=lambda each: (each.node is None, each.reach))
    return Devices(listed, warnings, models)


def _check_selector(expression: str) -> None:
    from berth.fit.claims.selectors import BadSelector, compiled

    try:
        compiled(expression)
    except BadSelector as error:
        raise InputError("--select", None, f"the selector does not compile: {error}") from None


def _published(engine: Engine, select: str | None, warnings: list[str]) -> Iterator[ListedDevice]:
    errors = []
    for pool, surveyed in survey(engine.cluster.claims):
        if pool.fault:
            warnings.append(f"pool {pool} is left out, as it {pool.fault}")
        elif not pool.complete:
            warnings.append(f"pool {pool} is not completely published")
        for offer, state, room, claims, taints in surveyed:
            verdict = selects(() if select is None else (select,), offer)
            if isinstance(verdict, str):
                errors.append(verdict)
            elif verdict:
                device = offer.device
                yield ListedDevice(
                    source="ResourceSlice",
                    node=device.reach if isinstance(device.reach, str) else None,
                    reach=_in_words(device.reach),
                    driver=offer.id.driver,
                    pool=offer.id.pool,
                    device=device.name,
                    state=state,
                    capacity={name: from_millis(c.total) for name, c in device.capacity.items()},
                    free={name: from_millis(amount) for name, amount in room.items()},
                    holders=tuple(_holder(engine, key) for key in claims),
                    attributes={name: value for name, (_, value) in device.attributes.items()},
                    taints=tuple(map(str, taints)),
                )
    if errors:
        others = f" (and on {len(errors) - 1:,} more)" if len(errors) > 1 else ""
        warnings.append(errors[0] + others)


def _holder(engine: Engine, claim: ClaimKey) -> Holder:
    uids = engine.cluster.claims.allocated.holders(claim)
    return Holder(
        str(claim), tuple(sorted(engine.cache.assignments[u].pod.full_name for u in uids))
    )


def _in_words(reach: Reach) -> str:
    if isinstance(reach, str):
        return reach
    rules = [str(each) for each in (reach.labels, reach.fields) if each.requirements]
    return "all nodes" if reach == EVERYWHERE else f"nodes with {','.join(rules)}"


def _shared(engine: Engine, select: str | None, warnings: list[str]) -> Iterator[ListedDevice]:
    """A selector reads a slice's attributes, so it matches none of these."""

    def figures(load: Load) -> dict[str, str]:
        return {"memory": f"{load.memory}Mi", "cores": str(load.cores), "slots": str(load.slots)}

    warnings += guess_warnings(engine)
    for use in card_uses(engine) if select is None else ():
        card = use.card
        yield ListedDevice(
            source="HAMi",
            node=use.node,
            reach=use.node,
            driver=use.vendor,
            pool=None,
            device=card.id,
            state=use.state,
            capacity=figures(Load(card.slots, card.memory, card.cores)),
            free=figures(use.free),
            holders=tuple(Holder(None, (pod,)) for pod in use.pods),
            attributes={
                name: getattr(card, name)
                for name in ("model", "index", "numa", "mode", "healthy", "cordoned")
            },
        )


def _counted(cards: Survey) -> Iterator[ListedDevice]:
    """A device plugin's, of which a node gives only the number. Pods are dealt to them in order."""
    for node, bank in cards.banks:
        for number, card in enumerate(bank.cards if bank.source == "DevicePlugin" else (), 1):
            pods = (cards.pods[at].full_name for at, _ in card.parts if at is not None)
            yield ListedDevice(
                source=bank.source,
                node=node,
                reach=node or "",
                driver=bank.kind,
                pool=None,
                device=f"#{number}" if card.size == 1 else f"#1-{card.size}",
                state="held" if not card.free else "shared" if card.parts else "free",
                capacity={"count": str(card.size)} if card.size > 1 else {},
                free={"count": f"{card.free:g}"} if card.size > 1 else {},
                holders=tuple(Holder(None, (pod,)) for pod in pods),
                attributes={"model": bank.model} if bank.model else {},
            )
