"""Arrivals, endings and changed quotas, judged by arithmetic that shares nothing with Berth's."""

import dataclasses
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from berth.model.frozen import FrozenMap
from berth.model.selectors import EVERYTHING
from berth.queues.kueue import values
from berth.queues.kueue.verdicts import Verdicts

FLAVORS, RESOURCES = ("a", "b"), ("cpu", "gpu")
PAIRS = [(flavor, resource) for flavor in FLAVORS for resource in RESOURCES]
BOTH = "LessThanOrEqualToFinalShare", "LessThanInitialShare"


def quotas(rng, most, has_parent):
    def limit(top):
        return rng.randint(0, top) if has_parent and rng.random() < 0.3 else None

    nominals = [rng.randint(0, most) for _ in PAIRS]
    return tuple(
        values.Quota(*it, n, limit(8), limit(n)) for it, n in zip(PAIRS, nominals, strict=True)
    )


def random_setup(rng):
    cohorts, queues = {}, {}
    for name in ("root", "x", "y", "z"):
        parent = rng.choice([*cohorts] or [""])
        cohorts[name] = values.Cohort(name, parent, quotas(rng, 4, parent), rng.choice((0, 1, 2)))
    for name in "pqrst":
        reclaims = rng.choice(("Never", "LowerPriority", "Any"))
        within = rng.choice(("Never", "LowerPriority", "LowerOrNewerEqualPriority"))
        queues[name] = values.ClusterQueue(
            name,
            rng.choice([*cohorts]),
            quotas(rng, 12, has_parent=True),
            rng.choice((0, 1, 1, 3)),
            groups=(values.ResourceGroup(RESOURCES, FLAVORS),),
            namespaces=EVERYTHING,
            is_strict=rng.random() < 0.2,
            fungibility=values.Fungibility(*(rng.random() < 0.5 for _ in range(3))),
            preemption=values.Preemption(
                within, reclaims, reclaims != "Never" and rng.random() < 0.4
            ),
        )
    flavors = {name: values.Flavor(name) for name in FLAVORS}
    local = {("ns", name): values.LocalQueue("ns", name, name) for name in queues}
    return values.Setup(queues, cohorts, flavors, local, strategies=rng.choice(((), BOTH)))


def arrival(rng, number):
    def pod_set(name):
        requests = FrozenMap({resource: rng.randint(0, 3) for resource in RESOURCES})
        return values.PodSet(name, rng.randint(1, 4), requests, rng.choice((None, None, 1)))

    pod_sets = tuple(map(pod_set, "ab"[: rng.choice((1, 1, 2))]))
    return values.Workload(
        "ns", f"w{number}", rng.choice("pqrst"), pod_sets, rng.randrange(3), number
    )


def excess(setup, workloads):
    """By node and pair: how far its usage is above its quota and its borrowing limit together."""
    held, found = Counter(), Counter()
    for each in (it.reservation for it in workloads if it.reservation):
        for pod_set in each.pod_sets:
            for resource, flavor in pod_set.flavors.items():
                held[each.cluster_queue, flavor, resource] += pod_set.usage[resource]
    nodes = [*setup.cohorts.values(), *setup.cluster_queues.values()]

    def lent_and_drawn(node, place):
        own = node.quotas[place]
        members = [lent_and_drawn(each, place) for each in nodes if each.parent == node.name]
        quota = own.nominal + sum(lent for lent, _ in members)
        used = held[node.name, *PAIRS[place]] + sum(drawn for _, drawn in members)
        if (limit := own.borrowing_limit if node.parent else 0) is not None:
            found[node.name, place] = used - quota - limit
        lent = quota if own.lending_limit is None else min(quota, own.lending_limit)
        return lent, max(used - (quota - lent), 0)

    for place in range(len(PAIRS)):
        lent_and_drawn(setup.cohorts["root"], place)
    return +found


@pytest.mark.parametrize("seed", range(20))
def test_no_queue_or_cohort_goes_over_a_limit(seed):
    """A lowered quota leaves one over, as it evicts nobody. Admission must never add to that."""
    rng, workloads, admitted = random.Random(seed), [], 0
    setup = random_setup(rng)
    for now in range(40):
        workloads = [each for each in workloads if rng.random() > 0.12]
        workloads += (arrival(rng, now * 10 + n) for n in range(rng.randrange(6)))
        if rng.random() < 0.15:
            queue = rng.choice(list(setup.cluster_queues.values()))
            changed = {queue.name: replace(queue, quotas=quotas(rng, 12, has_parent=True))}
            setup = dataclasses.replace(setup, cluster_queues=setup.cluster_queues | changed)
        before, verdicts = excess(setup, workloads), Verdicts(setup, workloads)
        for number, state in enumerate(verdicts.states):
            given = state.reservation
            assert bool(given) != bool(verdicts[number].refusals)
            if state.turn:
                given, admitted = replace(given, time=now, is_admitted=True), admitted + 1
                for asked, got in zip(state.workload.pod_sets, given.pod_sets, strict=True):
                    assert (asked.min_count or asked.count) <= got.count <= asked.count
                    assert got.usage == {it: n * got.count for it, n in asked.requests.items()}
                    assert len(set(got.flavors.values())) == 1
            workloads[number] = replace(state.workload, reservation=given)
        assert excess(setup, workloads) <= before
    assert admitted > 15
