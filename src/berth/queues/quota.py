"""The last ledger: queues' maxima, and the limits of users and groups within them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from berth.fit.capacity import Capacity, cluster_wide
from berth.fit.columns import Mask
from berth.fit.ledger import Draft, Grants, Ledger, Level, Miss, Predicate, Topic, Touched
from berth.fit.table import NodeTable
from berth.model.facts import Allotment
from berth.model.frozen import FrozenMap, of_type
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.resources import Resources, describe_amount, format_amount
from berth.model.words import counted
from berth.queues.applications import Application, Applications, add_usage
from berth.queues.tree import Account

_MOST_HOLDERS_NAMED = 3
_MOST_HOLDERS_READ = 100


class QuotaNeed(NamedTuple):
    accounts: tuple[Account, ...]
    namespace: str
    least: Resources
    starts: Application | None
    """The application, if it does not run yet and its start would be counted."""
    varies: bool = False
    """The charge depends on which devices the pod gets."""


class Charge(NamedTuple):
    application: Application
    amounts: Resources


class QuotaLeft(NamedTuple):
    """A gauge: what an account's maximum leaves of a resource or, with None, of applications."""

    account: Account
    resource: str | None

    def free(self) -> float:
        account, name = self
        if name is None:
            return account.max_applications - len(account.holders)
        return account.maximum[name] - account.used.get(name, 0)


def summed(parts: Iterable[Resources]) -> Resources:
    total: dict[str, int] = {}
    for part in parts:
        if total:
            add_usage(total, part, 1)
        else:
            total.update(part)
    return FrozenMap(total)


@lru_cache(maxsize=4096)
def _with_extras(requests: Resources, *extras: Resources) -> Resources:
    return summed([requests, *extras]) if any(extras) else requests


class QuotaLedger(Ledger[QuotaNeed | Application, Charge]):
    """Where nothing is bounded the need is just the application, which is charged all the same."""

    needs_node = False

    def __init__(
        self, table: NodeTable, applications: Applications, others: Sequence[Ledger[Any, Any]]
    ) -> None:
        self._table = table
        self._applications = applications
        self._others = [each for each in others if each.adds_charges]

    def need(self, pod: Pod) -> QuotaNeed | Application | None:
        application = self._applications.of(pod)
        if application is None or not application.bounded:
            return application
        return self.need_of(application, self.least_for(pod), self._varies(pod))

    def needs_together(self, pods: Sequence[Pod]) -> list[QuotaNeed | None]:
        return [
            self.need_of(application, least, self._varies(pod))
            if (application := self._applications.of(pod)) and application.bounded
            else None
            for pod, least in zip(pods, self.least_for_each(pods), strict=True)
        ]

    def needs_in_all(self, pods: Sequence[Pod]) -> list[QuotaNeed]:
        """The same, added up for the pods that have the same accounts."""
        needs: dict[tuple[Account, ...], list[QuotaNeed]] = {}
        for need in filter(None, self.needs_together(pods)):
            needs.setdefault(need.accounts, []).append(need)
        return [each[0]._replace(least=summed(it.least for it in each)) for each in needs.values()]

    def capacity(self, need: QuotaNeed | Application, capacity: Capacity) -> None:
        assert isinstance(need, QuotaNeed)
        for account in need.accounts:
            amounts: dict[str | None, int] = {
                name: need.least[name] for name in account.maximum if need.least.get(name)
            }
            if need.starts and account.max_applications and need.starts not in account.holders:
                amounts[None] = 0
            for name, amount in amounts.items():
                left = QuotaLeft(account, name)
                free, held = left.free() - (name is None), partial(_charged, left)
                capacity.shared.append(cluster_wide(left, amount, free, held))

    def need_of(
        self, application: Application, least: Resources, varies: bool = False
    ) -> QuotaNeed:
        accounts = application.bounded
        runs = application.grants > application.grants_on_hold
        starts = not runs and application.is_numbered
        return QuotaNeed(
            accounts, application.namespace, least, application if starts else None, varies
        )

    def least_for(self, pod: Pod) -> Resources:
        if not pod.details:
            return pod.demand.resources
        extras = [extra for each in self._others if (extra := each.least_charge(pod))]
        return _with_extras(pod.demand.resources, *extras)

    def least_for_each(self, pods: Sequence[Pod]) -> list[Resources]:
        """For the pods of one job. Added up, these are the least that it is charged."""
        if len(pods) == 1 or not any(pod.details for pod in pods):
            return [self.least_for(pod) for pod in pods]
        extras = zip(*(each.least_charges(pods) for each in self._others), strict=True)
        return [
            _with_extras(pod.demand.resources, *more)
            for pod, more in zip(pods, extras, strict=True)
        ]

    def admits(self, need: QuotaNeed | Application, column: int = 0) -> bool:
        return type(need) is not QuotaNeed or next(_breaches(need), None) is None

    def screen(self, need: QuotaNeed | Application, nodes: Mask) -> None:
        if not self.admits(need):
            nodes.fill(False)

    def screens_exactly(self, need: QuotaNeed | Application) -> bool:
        return not (isinstance(need, QuotaNeed) and need.varies)

    def allowances(self, need: QuotaNeed | Application) -> Iterator[tuple[str, int]]:
        for account in need.accounts if isinstance(need, QuotaNeed) and need.varies else ():
            for name, most in account.maximum.items():
                yield name, max(most - account.used.get(name, 0), 0)

    def predicates(self, need: QuotaNeed | Application) -> Iterable[Predicate]:
        if isinstance(need, QuotaNeed):
            for account, resource in islice(_breaches(need), 1):
                wanted = need.least[resource] if resource else 1
                yield Predicate(
                    passes=np.zeros(self._table.width, dtype=np.bool_),
                    topics=(Level(QuotaLeft(account, resource), wanted), (need.starts, None)),
                    refusal=partial(_refusal, need, account, resource),
                    miss=partial(_miss, need, account, resource),
                    bars=True,
                )

    def propose(self, need: QuotaNeed | Application, pod: Pod, draft: Draft) -> Charge | Refusal:
        amounts = amounts_of(pod, draft.grants) if pod.details else pod.demand.resources
        if isinstance(need, Application):
            return Charge(need, amounts)
        if amounts is not need.least:
            real = need._replace(least=amounts)
            for account, resource in _breaches(real):
                return _refusal(real, account, resource)
        application = self._applications.of(pod)
        assert application is not None
        return Charge(application, amounts)

    def adopt(self, pod: Pod, granted: Grants, earlier: Charge | None) -> Charge | None:
        application = self._applications.of(pod)
        if application is None:
            return None
        return Charge(
            application, amounts_of(pod, granted) if pod.details else pod.demand.resources
        )

    def take(self, grant: Charge, column: int = 0) -> Touched:
        application = grant.application
        self._add(grant, 1)
        if application.grants - application.grants_on_hold > 1:
            return ()
        for account in application.accounts:
            account.holders[application] = None
        return ((application, None),)

    def release(self, grant: Charge, column: int = 0) -> Touched:
        application = grant.application
        self._add(grant, -1)
        touched: list[Topic] = [self]
        for account in application.bounded:
            touched += [
                QuotaLeft(account, name) for name in account.maximum if name in grant.amounts
            ]
        for account in () if application.grants else application.accounts:
            del account.holders[application]
            touched.append(QuotaLeft(account, None))
        return touched

    def hold(self, grant: Charge) -> None:
        """It is charged, but lets no other pod of its application past `maxapplications`."""
        grant.application.grants_on_hold += 1
        self.take(grant)

    def unhold(self, grant: Charge) -> Touched:
        grant.application.grants_on_hold -= 1
        return self.release(grant)

    def _varies(self, pod: Pod) -> bool:
        return bool(pod.details) and any(each.charge_varies(pod) for each in self._others)

    def _add(self, grant: Charge, sign: int) -> None:
        application, amounts = grant
        application.grants += sign
        changes = amounts.items() if sign > 0 else [(name, -n) for name, n in amounts.items()]
        for used in application.tallies:
            for name, change in changes:
                used[name] = used.get(name, 0) + change
        if self._applications.on_usage:
            self._applications.on_usage(application)


def amounts_of(pod: Pod, grants: Grants) -> Resources:
    extras = [extra for _, g in grants if isinstance(g, Allotment) and (extra := g.charge)]
    return _with_extras(pod.demand.resources, *extras)


def _charged(left: QuotaLeft, _: Pod, grants: Iterable[object], __: int) -> float:
    charge = of_type(Charge, grants)
    if charge is None or left.account not in charge.application.accounts:
        return 0
    return 1 if left.resource is None else charge.amounts.get(left.resource, 0)


def _breaches(need: QuotaNeed) -> Iterator[tuple[Account, str | None]]:
    """Each account that refuses, with the resource; None stands for the count of applications."""
    for account in need.accounts:
        if resource := account.exceeded(need.least):
            yield account, resource
        elif need.starts:
            others = len(account.holders) - (need.starts in account.holders)
            if 0 < account.max_applications <= others:
                yield account, None


def _holders(account: Account, resource: str | None) -> list[Application]:
    holders, name = islice(account.holders, _MOST_HOLDERS_READ), resource or ""
    holding = [
        (-amount, each.id, each.serial, each)
        for each in holders
        if (amount := each.used.get(name, 0)) or resource is None
    ]
    return [each[-1] for each in sorted(holding)]


def _refusal(need: QuotaNeed, account: Account, resource: str | None, *_: Mask) -> Refusal:
    # This is written to the pod, so it names only the applications of its own namespace.
    names: dict[str, None] = {}
    for each in _holders(account, resource):
        names[each.id if each.namespace == need.namespace else f"namespace {each.namespace}"] = None
        if len(names) > _MOST_HOLDERS_NAMED:
            break
    more = " and more" if len(names) > _MOST_HOLDERS_NAMED else ""
    holders = ", ".join(islice(names, _MOST_HOLDERS_NAMED)) + more
    if resource is None:
        most = counted(account.max_applications, "running application")
        return Refusal("MaxApplications", f"{account} allows {most}: {holders}", True)
    code = "UserLimitExceeded" if account.subject else "QueueQuotaExceeded"
    wanted, most_allowed = need.least[resource], account.maximum[resource]
    message = (
        f"needs {describe_amount(resource, wanted)}, "
        f"and {account} allows {format_amount(resource, most_allowed)}"
    )
    if wanted > most_allowed:
        return Refusal(code, f"{message} in all")
    used = format_amount(resource, account.used.get(resource, 0))
    return Refusal(code, f"{message}, of which {used} is held by {holders}", curable=True)


def _miss(need: QuotaNeed, account: Account, resource: str | None, _: int) -> Miss:
    if resource is None or need.least[resource] > account.maximum[resource]:
        return Miss("", "")
    total = account.used.get(resource, 0) + need.least[resource]
    gap = total - account.maximum[resource]
    pods = (uid for each in _holders(account, resource) for uid in each.pods)
    return Miss(
        f"{account} lacks {describe_amount(resource, gap)}",
        f"free that much in it, or raise its limit to {format_amount(resource, total)}",
        blame=lambda pod: pod.demand.resources.get(resource, 0),
        gap=gap,
        suspects=islice(pods, 10 * _MOST_HOLDERS_READ),
    )
