"""Every set of victims, and for each every order, node and device."""

from collections import Counter
from functools import cache
from itertools import combinations, product

from tests.support.tiny.figures import CARD_MEMORY, CARD_SLOTS, NUMA_CPUS, PRIORITY, Choice


class State(tuple):
    """Each pod's ask, node and choice."""

    def plus(self, ask, node, choice):
        return State(sorted((*self, (ask, node, choice)), key=repr))

    def __sub__(self, other):
        return Counter(self) - Counter(other)


def choices(case, state, node, ask):
    """All the ways in which a node could take one more pod."""
    here = [(other, choice) for other, its, choice in state if its is node]
    asks = [ask, *(other for other, _ in here)]
    fits = (
        sum(each.cpu for each in asks) <= node.cpu
        and sum(each.gpus for each in asks) <= node.gpus
        and sum(each.port for each in asks) <= 1
        and sum(each.attaches for each in asks) <= node.attachable
        and not any(ask.shuns == other.app or other.shuns == ask.app for other in asks[1:])
        and (not ask.spread or _is_even(case, state, node))
    )
    parts = _cards(node, ask, here), _devices(node, ask, here), _disks(node, ask, here)
    return [Choice(*each) for each in product(*parts, _cpus(node, ask, here))] if fits else []


def _is_even(case, state, node):
    counts = Counter(its.zone for other, its, _ in state if other.app == "job")
    return counts[node.zone] == min(counts[each.zone] for each in case.nodes)


def _cards(node, ask, here):
    def has_room(card):
        shares = [other.share for other, choice in here if choice.card == card]
        memory, cores = (sum(each[n] for each in shares) for n in (0, 1))
        enough = memory + ask.share[0] <= CARD_MEMORY and cores + max(ask.share[1], 1) <= 100
        return enough and len(shares) < CARD_SLOTS

    return [card for card in range(node.cards) if has_room(card)] if ask.share else [None]


def _devices(node, ask, here):
    count, model, one_numa = ask.claim or (0, "", False)
    held = {device for _, choice in here for device in choice.devices}
    idle = [n for n, it in enumerate(node.devices) if n not in held and model in ("", it[0])]
    sets = combinations(idle, count)
    return [each for each in sets if not one_numa or len({node.devices[n][1] for n in each}) == 1]


def _disks(node, ask, here):
    held = {choice.disk for _, choice in here}
    free = [n for n, size in enumerate(node.disks) if n not in held and size >= ask.disk]
    return free if ask.disk else [None]


def _cpus(node, ask, here):
    """Kubelet takes the first NUMA node that has enough."""
    if not (ask.pinned and node.static):
        return [()]
    held = {cpu for _, choice in here for cpu in choice.cpus}
    free = ([cpu for cpu in numa if cpu not in held] for numa in NUMA_CPUS)
    return [tuple(cpus[: ask.cpu]) for cpus in free if len(cpus) >= ask.cpu][:1]


def cost(case, victims):
    pods = [each for each in case.running if each.name in victims]
    return (
        max((each.priority for each in pods), default=-1),
        len(pods),
        sum(each.ask.cpu for each in pods),
        sum(each.ask.memory for each in pods),
        -min((each.born for each in pods), default=0),
    )


def cheapest(case, within=None):
    """The names of the victims, or None if the job cannot be placed `within` one zone or node."""
    names = [each.name for each in case.running]
    sets = (frozenset(it) for size in range(len(names) + 1) for it in combinations(names, size))
    in_order = sorted(sets, key=lambda victims: cost(case, victims))
    domains = {getattr(each, within) for each in case.nodes} if within else [None]
    valid = (it for it in in_order if any(is_valid(case, it, domain=each) for each in domains))
    return next(valid, None)


def is_valid(case, victims, nodes=None, domain=None):
    """Whether these may go, and the job then fits: on `nodes`, by its pods' names, if given."""
    gone = [each for each in case.running if each.name in victims]
    if sum(each.covered for each in gone) > case.budget or not _old_gang_allows(case, gone):
        return False
    state = State((it.ask, it.node, it.choice) for it in case.running if it.name not in victims)
    # Only a gang evicts on other nodes for its spread.
    hosts = {each.node.name for each in gone if each.ask.app == "job" and not case.gang}
    for chosen in _selections(case):
        if nodes is not None and {f"m{n}" for n in chosen} != nodes.keys():
            continue
        allowed = [
            tuple(
                it
                for it in case.nodes
                if domain in (None, it.zone, it.name)
                and hosts <= {it.name}
                and (nodes or {}).get(f"m{n}", it.name) == it.name
            )
            for n in chosen
        ]
        pods = [case.members[n] for n in chosen]
        if _queues_allow(case, gone, sum(each.cpu for each in pods)) and _fits(
            case, state, pods, allowed
        ):
            return True
    return False


def _selections(case):
    for chosen in combinations(range(len(case.members)), case.gang.minimum if case.gang else 1):
        if not case.gang or not Counter(case.gang.minima) - Counter(
            case.members[n].role for n in chosen
        ):
            yield chosen


def _old_gang_allows(case, gone):
    staying = Counter(it.ask.role for it in case.running if it.ask.role and it not in gone)
    if not staying or not any(each.ask.role for each in gone):
        return True
    return staying.total() >= case.old_gang.minimum and not Counter(case.old_gang.minima) - staying


def _queues_allow(case, gone, wanted):
    if (quota := case.quota) is None:
        return all(each.priority < PRIORITY for each in gone)
    used, lost = (
        {queue: sum(it.ask.cpu for it in pods if it.queue == queue) for queue in ("p.b", "c")}
        for pods in (case.running, gone)
    )
    if quota["max"] and used["p.b"] - lost["p.b"] + wanted > quota["max"]:
        return False
    if not gone:
        return True
    is_confined = any(0 < quota[bound] < used["p.b"] + wanted for bound in ("max", "p"))
    return (
        wanted <= quota["p.a"]
        and not (is_confined and lost["c"])
        and all(each.priority <= PRIORITY for each in gone)
        and all(used[queue] - lost[queue] >= quota[queue] for queue in lost)
    )


def _fits(case, start, pods, allowed):
    @cache
    def extend(state, left):
        homes = {ask.role: node.zone for ask, node, _ in state - start} if case.topology else {}
        return not left or any(
            extend(state.plus(pods[at], node, choice), left - {at})
            for at in left
            for node in allowed[at]
            if homes.get(pods[at].role, node.zone) == node.zone
            for choice in choices(case, state, node, pods[at])
        )

    return extend(start, frozenset(range(len(pods))))
