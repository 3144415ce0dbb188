"""What a share takes of a card, as limits: a slot, memory and cores."""

from collections.abc import Hashable, Iterable, Iterator
from functools import partial

import numpy as np

from berth.fit.capacity import Array, DeviceLimits, Limit
from berth.fit.shares.inventory import CardInventory
from berth.model.frozen import of_type
from berth.model.pod import Pod
from berth.model.shares import ShareGrant, ShareRequest, Shares, card_loads


def counted(inventory: CardInventory, shares: Shares) -> Iterator[Limit]:
    """Those whose amounts are the same on every card, and add up within a pod."""
    for ask in () if shares.plain else shares.asks:
        if ask.container.lasting and inventory.tables[ask.vendor.word].sizes:
            yield from (it for it in _amounts(inventory, ask) if not np.ndim(it.amount))


def card_limits(inventory: CardInventory, shares: Shares, ask: ShareRequest) -> DeviceLimits:
    table = inventory.tables[ask.vendor.word]
    limits, exclusive = _amounts(inventory, ask), table.portions[ask].exclusive
    slots, _, cores = limits
    if shares.card_policy.idle_only or exclusive is not None:
        alone = 1 + table.slots - table.total_slots
        if exclusive is not None and not shares.card_policy.idle_only:
            alone = np.where(exclusive, alone, np.inf)
        limits.append(
            slots._replace(key=(slots.key, "alone", exclusive is None), free=lambda: alone)
        )
    if not ask.cores:  # even so, some must be left
        some = np.where(table.total_cores > 0, np.maximum(table.cores, 0) - 1, 0)
        limits.append(cores._replace(key=(cores.key, "some"), amount=0, free=lambda: some))
    waived = ~table.managed if shares.plain else np.zeros_like(table.managed)
    if ask.count > 1:  # one MIG card may hold all its allocations
        waived |= table.mig.any(axis=0)
    return DeviceLimits(limits, table.suiting(ask), waived if waived.any() else None)


def _amounts(inventory: CardInventory, ask: ShareRequest) -> list[Limit]:
    word = ask.vendor.word
    table = inventory.tables[word]
    memory, cores, _ = table.portions[ask]
    if table.has_mig:  # an instance takes its profile's cores, whatever was asked
        cores = np.where(table.mig, 0, cores)
    # An init container's share is used again by its own pod.
    scope: Hashable = word if ask.container.lasting else ask
    return [
        Limit(
            (scope, name),
            amount,
            partial(_free, inventory, word, name),
            partial(_held, inventory, word, name),
            inventory.version,
            ask.count,
        )
        for name, amount in (("slots", 1), ("memory", memory), ("cores", cores))
    ]


def _free(inventory: CardInventory, word: str, name: str) -> Array:
    table = inventory.tables[word]
    if name == "cores":
        return np.maximum(table.cores, 0)
    return table.slots if name == "slots" else table.unused_memory


def _held(
    inventory: CardInventory, word: str, name: str, pod: Pod, grants: Iterable[object], column: int
) -> list[float]:
    held = [0.0] * len(inventory.tables[word].present)
    grant = of_type(ShareGrant, grants)
    for _, card, load in card_loads(grant.held) if grant else ():
        if (place := inventory.at[column].rows.get(card)) and place[0] == word:
            held[place[1]] += getattr(load, name)
    return held
