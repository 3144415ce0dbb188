"""What a pod costs its queue."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from berth.fit.ledger import Grants
from berth.model.frozen import FrozenMap
from berth.model.objects import Allotment
from berth.model.pod import Pod
from berth.model.resources import Resources
from berth.queues.tree import Account, Application, add_usage


class Charge(NamedTuple):
    """What a placed pod adds to the usage of its application and of that one's accounts."""

    application: Application
    amounts: Resources


class QuotaNeed(NamedTuple):
    """What a pod asks of the accounts that can refuse it. Pods with equal ones wait together."""

    accounts: tuple[Account, ...]
    namespace: str
    least: Resources
    starts: Application | None
    """The application, if it does not run yet and its start would be counted."""
    varies: bool = False
    """The charge depends on which devices the pod gets."""


def summed(parts: Iterable[Resources]) -> Resources:
    total: dict[str, int] = {}
    for part in parts:
        if total:
            add_usage(total, part, 1)
        else:
            total.update(part)
    return FrozenMap(total)


@lru_cache(maxsize=4096)
def with_extras(requests: Resources, *extras: Resources) -> Resources:
    return summed([requests, *extras]) if any(extras) else requests


def amounts_of(pod: Pod, grants: Grants) -> Resources:
    """A pod's requests, and its devices in the units in which queues count them."""
    if not pod.details:
        return pod.demand.resources
    extras = [extra for _, g in grants if isinstance(g, Allotment) and (extra := g.charge)]
    return with_extras(pod.demand.resources, *extras)


def least_charge(charges: Iterable[Resources], count: int) -> Resources:
    """Of any `count` of these."""
    charges = list(charges)
    if len(charges) == count:
        return charges[0] if count == 1 else summed(charges)
    smallest = {
        name: sorted(each.get(name, 0) for each in charges)[:count] for name in summed(charges)
    }
    return FrozenMap({name: total for name, amounts in smallest.items() if (total := sum(amounts))})
