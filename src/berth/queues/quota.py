"""Admission: queues' maxima, and the limits of users and groups within them.

A pod is admitted on the least that it could be charged, before any node is looked at. Its real
charge is known, and checked, once it has been given its devices.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice

import numpy as np

from berth.fit.capacity import Capacity, SharedLimit, cluster_wide
from berth.fit.cluster import Cluster
from berth.fit.columns import Mask
from berth.fit.hints import Level, QueueingHint, QueueingHints
from berth.fit.ledger import Chargeable, Grants
from berth.fit.predicates import Miss, Predicate
from berth.model.claims import quota_name
from berth.model.frozen import EMPTY, FrozenMap, of_type
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.resources import ON_NODES, PODS, Resources, describe_amount, format_amount
from berth.model.words import counted
from berth.queues.applications import Applications
from berth.queues.charges import Charge, QuotaNeed, amounts_of, summed, with_extras
from berth.queues.dialects import policy_for
from berth.queues.node_limits import NodeLimits
from berth.queues.policy import QueuePolicy
from berth.queues.requests import Requests
from berth.queues.tree import Account, Application, QuotaLeft, unnamed_id

_MOST_HOLDERS_NAMED = 3
_MOST_HOLDERS_READ = 100
_UNLIMITED_PODS = 1_000_000
_BARRED = "QueueNodeAffinity"


Admission = QuotaNeed | Application | None
"""Where nothing is bounded it is just the application, which is charged all the same."""


class Quota:
    """Admits a pod by its accounts' maxima, and keeps their usage."""

    def __init__(self, cluster: Cluster, applications: Applications) -> None:
        self._cluster, self._table = cluster, cluster.table
        self._applications = applications
        self._chargeable = [each for each in cluster.ledgers if isinstance(each, Chargeable)]
        self._capacity = cluster.resources.total
        self.choose_policy()

    def choose_policy(self) -> QueuePolicy:
        """For the queues as they are configured now."""
        self.requests = Requests()
        self.node_limits = NodeLimits(self._cluster, self._applications.tree)
        self.policy = policy_for(self._applications, self._capacity, self.requests)
        return self.policy

    def need(self, pod: Pod) -> Admission:
        application = self._applications.of(pod)
        if application is None or not application.bounded:
            return application
        return self.need_of(application, self.least_for(pod), self._varies(pod))

    def needs_of_job(self, pods: Sequence[Pod]) -> list[QuotaNeed | None]:
        return [
            self.need_of(application, least, self._varies(pod))
            if (application := self._applications.of(pod)) and application.bounded
            else None
            for pod, least in zip(pods, self.least_for_each(pods), strict=True)
        ]

    def needs_in_all(self, pods: Sequence[Pod]) -> list[QuotaNeed]:
        """The same, added up for the pods that have the same accounts."""
        needs: dict[Hashable, list[QuotaNeed]] = {}
        for need in filter(None, self.needs_of_job(pods)):
            needs.setdefault(need.accounts, []).append(need)
        return [each[0]._replace(least=summed(it.least for it in each)) for each in needs.values()]

    def capacity(self, need: QuotaNeed, capacity: Capacity) -> None:
        least = need.least
        for nodes, devices in self._from_slices(need):
            if not (capacity.nodes & ~nodes).any():
                least = with_extras(least, devices)
        for account in need.accounts:
            amounts: dict[str | None, int] = {
                name: least[name] for name in account.maximum if least.get(name)
            }
            if need.starts and account.max_applications and need.starts not in account.holders:
                amounts[None] = 0
            for name, amount in amounts.items():
                left = QuotaLeft(account, name)
                free, held = left.free() - (name is None), partial(_charged, left)
                capacity.shared.append(cluster_wide(left, amount, free, held))
        for account, name, amount in self.node_limits.bounding(need.accounts, need.least):
            left, nodes = QuotaLeft(account, name), self.node_limits.nodes(name)
            if amount > account.maximum[name]:
                capacity.nodes &= ~nodes
            else:
                by_domain = np.array([amount * _UNLIMITED_PODS, left.free()], np.float64)
                held = partial(_charged, left)
                capacity.shared.append(SharedLimit(left, amount, by_domain, nodes * 1, held))

    def closed_nodes(self, need: Admission) -> Iterator[tuple[Mask, Refusal]]:
        """The nodes where it costs more than some limit leaves, and why."""
        if type(need) is QuotaNeed and need.varies:
            for nodes, devices in self._from_slices(need):
                there = need._replace(least=with_extras(need.least, devices))
                for account, resource in islice(breaches(there), 1):
                    yield nodes, _refusal(self.policy, there, account, resource)
            for account, name, amount in self.node_limits.bounding(need.accounts, need.least):
                if account.used.get(name, 0) + amount > account.maximum[name]:
                    there = need._replace(least=FrozenMap({name: amount}))
                    yield self.node_limits.nodes(name), _refusal(self.policy, there, account, name)

    def need_of(
        self, application: Application, least: Resources, varies: bool = False
    ) -> QuotaNeed:
        accounts = application.bounded
        runs = application.grants > application.grants_on_hold
        starts = not runs and application.is_numbered
        if self.node_limits:
            varies = varies or any(self.node_limits.bounding(accounts, least))
        return QuotaNeed(
            accounts, application.namespace, least, application if starts else None, varies
        )

    def least_for(self, pod: Pod) -> Resources:
        amounts = pod.demand.resources
        if pod.details:
            extras = [extra for each in self._chargeable if (extra := each.least_charge(pod))]
            amounts = with_extras(amounts, *extras)
        return self.policy.charge(pod, amounts)

    def least_for_each(self, pods: Sequence[Pod]) -> list[Resources]:
        """For the pods of one job. Added up, these are the least that it is charged."""
        if (len(pods) == 1 and not pods[0].membership) or not any(pod.details for pod in pods):
            return [self.least_for(pod) for pod in pods]
        extras = zip(*(each.least_charges(pods) for each in self._chargeable), strict=True)
        return [
            self.policy.charge(pod, with_extras(pod.demand.resources, *more))
            for pod, more in zip(pods, extras, strict=True)
        ]

    def admits(self, need: Admission) -> bool:
        return type(need) is not QuotaNeed or next(breaches(need), None) is None

    def rejection(self, need: Admission) -> Predicate | None:
        """Why it is not admitted, and what it waits for."""
        if type(need) is not QuotaNeed or not (breach := next(breaches(need), None)):
            return None
        account, resource = breach
        wanted = need.least[resource] if resource else 1
        return Predicate(
            passes=np.zeros(self._table.width, dtype=np.bool_),
            hints=(Level(QuotaLeft(account, resource), wanted), (need.starts, None)),
            refusal=partial(_refusal, self.policy, need, account, resource),
            miss=partial(_miss, self.least_for, need, account, resource),
            is_rejection=True,
        )

    @contextmanager
    def waived(self, pods: Iterable[Pod]) -> Iterator[None]:
        """For a trial of the nodes alone. The pods are charged, and nothing refuses them."""
        found = filter(None, map(self._applications.of, pods))
        bounds = {application: application.bounded for application in found}
        for application in bounds:
            application.bounded = ()
        try:
            yield
        finally:
            for application, bounded in bounds.items():
                application.bounded = bounded

    def propose(
        self, need: Admission, pod: Pod, grants: Grants, node: str
    ) -> Charge | Refusal | None:
        """The real charge of a pod that was admitted."""
        if need is None:
            return None
        amounts = self._amounts(pod, grants, node)
        if isinstance(need, Application):
            return Charge(need, amounts)
        if amounts is not need.least:
            real = need._replace(least=amounts)
            for account, resource in breaches(real):
                return _refusal(self.policy, real, account, resource)
        application = self._applications.of(pod)
        assert application is not None
        return Charge(application, amounts)

    def adopt(self, pod: Pod, grants: Grants, node: str) -> Charge | None:
        """The charge of a pod that is bound already."""
        if (application := self._applications.of(pod)) is None:
            return None
        return Charge(application, self._amounts(pod, grants, node))

    def take(self, grant: Charge) -> QueueingHints:
        application = grant.application
        self._add(grant, 1)
        if application.grants - application.grants_on_hold > 1:
            return ()
        for account in application.accounts:
            account.holders[application] = None
        return ((application, None),)

    def release(self, grant: Charge) -> QueueingHints:
        application = grant.application
        self._add(grant, -1)
        touched: list[QueueingHint] = [self]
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

    def unhold(self, grant: Charge) -> QueueingHints:
        grant.application.grants_on_hold -= 1
        return self.release(grant)

    def _amounts(self, pod: Pod, grants: Grants, node: str) -> Resources:
        amounts = self.policy.charge(pod, amounts_of(pod, grants))
        return self.node_limits.charged(amounts, node) if self.node_limits.by_name else amounts

    def _from_slices(self, need: QuotaNeed) -> Iterator[tuple[Mask, Resources]]:
        """The nodes where a class serves one of its resources, and what it then costs besides."""
        extended = self._cluster.extended
        for name in need.least if need.varies else ():
            if device_class := extended.classes.get(name):
                devices = FrozenMap({quota_name(device_class): need.least[name]})
                yield extended.from_slices(name), devices

    def _varies(self, pod: Pod) -> bool:
        return bool(pod.details) and any(each.charge_varies(pod) for each in self._chargeable)

    def _add(self, grant: Charge, sign: int) -> None:
        application, amounts = grant
        application.grants += sign
        changes = amounts.items() if sign > 0 else [(name, -n) for name, n in amounts.items()]
        for used in application.tallies:
            for name, change in changes:
                used[name] = used.get(name, 0) + change
        self.policy.usage_changed(application)


def allowances(need: Admission) -> Mapping[str, int]:
    """By resource, the charge above which a pod that has a choice of devices would be refused."""
    if type(need) is not QuotaNeed or not need.varies:
        return EMPTY
    left = (
        (name, max(most - account.used.get(name, 0), 0))
        for account in need.accounts
        for name, most in account.maximum.items()
    )
    return dict(sorted(left, reverse=True))


def _charged(left: QuotaLeft, _: Pod, grants: Iterable[object], __: int) -> float:
    charge = of_type(Charge, grants)
    if charge is None or left.account not in charge.application.accounts:
        return 0
    return 1 if left.resource is None else charge.amounts.get(left.resource, 0)


def breaches(need: QuotaNeed) -> Iterator[tuple[Account, str | None]]:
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


def _refusal(
    policy: QueuePolicy, need: QuotaNeed, account: Account, resource: str | None, *_: Mask
) -> Refusal:
    if resource and resource.startswith(PODS + ON_NODES) and not account.maximum[resource]:
        return Refusal(_BARRED, f"{account} may run no {resource}")
    # This is written to the pod, so it names only the applications of its own namespace.
    names: dict[str, None] = {}
    for each in _holders(account, resource):
        is_named = each.namespace == need.namespace and each.id != unnamed_id(each.namespace)
        names[each.id if is_named else f"namespace {each.namespace}"] = None
        if len(names) > _MOST_HOLDERS_NAMED:
            break
    more = " and more" if len(names) > _MOST_HOLDERS_NAMED else ""
    holders = ", ".join(islice(names, _MOST_HOLDERS_NAMED)) + more
    if resource is None:
        most = counted(account.max_applications, "running application")
        return Refusal("MaxApplications", f"{account} allows {most}: {holders}", True)
    code = "UserLimitExceeded" if account.subject and not account.moves else "QueueQuotaExceeded"
    wanted, most_allowed = need.least[resource], account.maximum[resource]
    message = (
        f"needs {describe_amount(resource, wanted, most_allowed)}, "
        f"and {account} allows {format_amount(resource, most_allowed, wanted)}"
    )
    name = (
        f" ({name})"
        if ON_NODES not in resource and (name := policy.limit_name(account, resource))
        else ""
    )
    if wanted > most_allowed:
        return Refusal(code, f"{message} in all{name}", curable=account.moves)
    used = format_amount(resource, account.used.get(resource, 0))
    return Refusal(code, f"{message}{name}, of which {used} is held by {holders}", curable=True)


def _miss(
    least_for: Callable[[Pod], Resources],
    need: QuotaNeed,
    account: Account,
    resource: str | None,
    _: int,
) -> Miss:
    holders = _holders(account, resource)
    pods = islice((uid for each in holders for uid in each.pods), 10 * _MOST_HOLDERS_READ)
    if resource is None:
        most = counted(account.max_applications, "running application")
        return Miss(f"{account} allows only {most}")
    gap = account.used.get(resource, 0) + need.least[resource] - account.maximum[resource]
    problem, counted_as = (
        f"{account} lacks {describe_amount(resource, gap)}",
        resource.partition(ON_NODES)[0],
    )
    if need.least[resource] > account.maximum[resource]:
        return Miss(problem)
    return Miss(
        problem,
        blame=lambda pod: least_for(pod).get(counted_as, 0),
        gap=gap,
        suspects=pods,
    )
