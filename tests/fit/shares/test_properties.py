"""On random clusters: no card is oversubscribed, and the screen agrees with the choice."""

import random
from collections import Counter
from itertools import combinations

import pytest
from msgspec.structs import replace

from berth.engine.messages import BindFailed, BindStarting, NodeGone, PodGone
from berth.engine.search import Search
from berth.fit.shares.choice import choose
from berth.model.cards import Cards
from berth.model.frozen import of_type
from berth.model.refusal import Refusal
from berth.model.shares import ShareGrant, Shares
from tests.support import objects
from tests.support.manifests import loaded_from
from tests.support.shares import (
    GPU,
    NPU,
    ShareBench,
    card,
    card_node,
    gpu,
    mig_card,
    mlu,
    npu,
    quota,
    share_pod,
)

QUOTA = 50_000
ANNOTATIONS = [
    {"hami.io/gpu-scheduler-policy": "binpack"},
    {"hami.io/gpu-scheduler-policy": "mutex"},
    {"hami.io/gpu-scheduler-policy": "topology-aware,numa"},
    {"hami.io/node-scheduler-policy": "spread"},
    {"nvidia.com/numa-bind": "true"},
    {"nvidia.com/nouse-gputype": "A100"},
    *[{}] * 4,
]


def random_node(name, chance):
    if chance.random() < 0.15:
        return objects.node(name, resources={GPU: "2"})
    cards = [
        mig_card(f"{name}-{n}")
        if chance.random() < 0.2
        else card(
            f"{name}-{n}",
            chance.choice([16000, 16000, 24000]),
            count=chance.choice([2, 10]),
            devcore=chance.choice([100, 100, 200]),
            numa=n % 2,
            health=chance.random() < 0.9,
        )
        for n in range(chance.randint(1, 4))
    ]
    npus = [npu(f"{name}-npu{n}", custominfo={"NetworkID": n % 2}) for n in range(3)]
    return card_node(name, *cards, others={NPU: npus}, mlus=1)


def random_pod(name, chance):
    def limits():
        count, cores = chance.choice([1, 1, 1, 2]), chance.choice([None, None, 20, 60, 100])
        return chance.choice(
            [
                *[gpu(chance.choice([1000, 5000, 9000, 15000]), cores, count)] * 5,
                gpu(cores=cores, count=count, percent=chance.choice([25, 60])),
                gpu(count=count),
                chance.choice([{NPU: count}, {NPU: 1, f"{NPU}-memory": 20000}]),
            ]
        )

    def some(*counts):
        return [limits() for _ in range(chance.choice(counts))]

    return share_pod(
        name,
        *some(1, 1, 2),
        *([mlu(40, 40)] if chance.random() < 0.1 else []),
        init=some(0, 0, 0, 1),
        sidecars=some(0, 0, 0, 0, 1),
        annotations=chance.choice(ANNOTATIONS),
        namespace=chance.choice(["default", "capped"]),
    )


def moments(grant):
    """The allocations in use while each init container runs, and afterwards."""
    lasting = [
        allocation
        for allocation in grant.allocations
        if allocation.container.lasting or allocation.span
    ]
    yield lasting
    for first in {
        allocation.container for allocation in grant.allocations if allocation not in lasting
    }:
        running = [
            allocation for allocation in lasting if allocation.container.position < first.position
        ]
        yield running + [s for s in grant.allocations if s.container == first and s not in lasting]


def recount(bench):
    """The worst case on each card, worked out without the ledger."""
    capped = 0
    for name, column in bench.engine.cluster.table.columns.items():
        cards = of_type(Cards, bench.engine.cluster.table.node(column).details)
        grants = [s for held in bench.engine.cache.on(name) for s in held.allotments]
        for each in (c for its in cards.by_vendor.values() for c in its) if cards else ():
            total, spans = Counter(), []
            for grant in grants:
                here = [
                    [s for s in allocations if s.card == each.id] for allocations in moments(grant)
                ]
                memory = max(
                    sum(allocation.memory for allocation in allocations) for allocations in here
                )
                total["memory"] += memory
                total["cores"] += max(
                    sum(s.cores for s in allocations if not s.span) for allocations in here
                )
                total["slots"] += max(map(len, here))
                spans += [allocation.span for allocation in here[0] if allocation.span]
                if grant.namespace == "capped" and each.model.startswith("NVIDIA"):
                    capped += memory
            assert all(used <= getattr(each, what) for what, used in total.items()), each
            slices = [set(range(start, start + size)) for start, size in spans]
            assert all(one.isdisjoint(other) for one, other in combinations(slices, 2)), each
    assert capped <= QUOTA


def screen_equals_choice(bench, pod):
    cluster = bench.engine.cluster
    shares, need = of_type(Shares, pod.details), cluster.shares.need(pod)
    if need is None or need.namespace:
        return
    screened = cluster.table.occupied.copy()
    cluster.shares.screen(need, screened)
    for column in cluster.table.columns.values():
        if cards := of_type(Cards, cluster.table.node(column).details):
            loads = cluster.shares.inventory.at[column].loads
            assert screened[column] == (choose(shares, cards, loads) is not None)


@pytest.mark.parametrize("seed", range(6))
def test_no_card_is_ever_oversubscribed(seed):
    chance = random.Random(seed)
    nodes = [random_node(f"n{n}", chance) for n in range(3)]
    bench = ShareBench(*nodes, quota("capped", gpumem=QUOTA))
    _, arriving = loaded_from(*(random_pod(f"p{n}", chance) for n in range(30)))
    cache, placed = bench.engine.cache, 0
    while arriving:
        held = chance.choice(list(cache.assignments.values())) if cache.assignments else None
        roll = chance.random()
        if held is None or roll < 0.55:
            screen_equals_choice(bench, arriving[-1])
            events = [arriving.pop()]
        elif roll < 0.75:
            events = [PodGone(held.pod.uid)]
        elif roll < 0.8:
            events = [NodeGone(held.node), bench.nodes[held.node]]
        elif held.pod.node or bench.send(BindStarting(held.pod.uid)):
            continue
        elif roll < 0.85:
            events = [BindFailed(held.pod.uid, Refusal("BindFailed", "no"))]
        else:
            details = (*held.pod.details, *held.allotments)
            events = [replace(held.pod, node=held.node, details=details)]
        bench.now += 1
        placed += len(bench.place(*events))
        recount(bench)
    assert placed > 5


@pytest.mark.parametrize("seed", range(6))
def test_every_ask_gets_its_count_of_distinct_cards(seed):
    chance = random.Random(seed)
    bench = ShareBench(*(random_node(f"n{n}", chance) for n in range(4)))
    _, pods = loaded_from(*(random_pod(f"p{n}", chance) for n in range(60)))
    found = [held for pod in pods if (held := Search(bench.engine.cache, pod).best("spread"))]
    with_room = [(held.pod, s) for held in found if (s := of_type(ShareGrant, held.allotments))]
    assert with_room
    for pod, grant in with_room:
        for ask in of_type(Shares, pod.details).asks:
            own = [
                s
                for s in grant.allocations
                if (s.container, s.vendor) == (ask.container, ask.vendor)
            ]
            assert (
                len({(allocation.card, allocation.span) for allocation in own})
                == len(own)
                == ask.count
            )
            assert all(allocation.memory >= ask.memory for allocation in own)
