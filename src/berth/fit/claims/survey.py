"""Every published device and what is left of it, for people to read."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from berth.fit.claims.device_sets import DeviceSet
from berth.fit.claims.ledger import ClaimLedger
from berth.fit.claims.matching import taints_on
from berth.fit.claims.partial import Partial
from berth.fit.claims.pools import ListedDevice, Pool, reaches
from berth.fit.claims.problem import DeviceRequest, Problem
from berth.model.claims import ClaimKey
from berth.model.node import Taint

State = Literal["free", "shared", "held", "blocked"]
"""`shared` has holders and room left. `blocked` has no holder, but cannot be handed out."""


class Surveyed(NamedTuple):
    """One device, with its state and the claims that hold it."""

    offer: ListedDevice
    state: State
    room: dict[str, int]
    claims: list[ClaimKey]
    taints: list[Taint]


def survey(ledger: ClaimLedger) -> Iterator[tuple[Pool, list[Surveyed]]]:
    pools = ledger.answers.device_sets.pools
    for pool in pools:
        view = tuple((pool.id, name, frozenset(reaches(s))) for name, s in pool.slices.items())
        yield pool, list(_devices(ledger, DeviceSet(view, pools, ledger.allocated)))


def _devices(ledger: ClaimLedger, device_set: DeviceSet) -> Iterator[Surveyed]:
    supply, rules = device_set.supply, ledger.catalog.sound_rules()
    untouched = Partial.start(Problem(device_set.layout, supply, DeviceRequest((), ())), ())
    closed = supply.withheld | untouched.overdrawing(sum(device_set.layout.blocks))
    for number, offer in enumerate(device_set.offers):
        device = offer.device
        claims = sorted({use.claim for use in ledger.allocated.users(offer.id)})
        amounts = supply.rooms[number] or [each.total for each in device.capacity.values()]
        is_closed = closed >> number & 1 or device.has_binding_conditions
        state: State = "blocked" if is_closed else "free"
        if claims:
            has_room = device.shareable and not is_closed and all(left > 0 for left in amounts)
            state = "shared" if has_room else "held"
        room = dict(zip(device.capacity, amounts, strict=True))
        taints = taints_on(offer, rules)
        yield Surveyed(offer, state, room if state in ("free", "shared") else {}, claims, taints)
