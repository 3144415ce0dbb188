"""A pod's cards are the best connected ones, by HAMi's scores or else by NUMA node."""

import json
from itertools import combinations
from random import Random

import pytest

import berth
from tests.support import claims as c
from tests.support import machines
from tests.support.cores import TWO_SOCKETS
from tests.support.shares import GPU, card, card_node, gpu, mig_card, quota, running, share_pod

POLICY, SCORE = "hami.io/gpu-scheduler-policy", "hami.io/node-nvidia-score"


def scored(cards, score, name="n1", **more):
    ids = [each["id"] for each in cards]
    scores = [
        {"uuid": one, "score": {it: score(a, b) for b, it in enumerate(ids) if a != b}}
        for a, one in enumerate(ids)
    ]
    return card_node(name, *cards, annotations={SCORE: json.dumps(scores)}, **more)


def bridged(*pairs, count=6):
    cards = [card(str(n)) for n in range(count)]
    return scored(cards, lambda one, other: 420 if {one, other} in map(set, pairs) else 20)


def given(*objects, **options):
    pods = berth.plan(*objects, **options).pods
    return {pod.name: sorted(each["device"] for each in pod.devices) for pod in pods}


def full(*cards):
    return [running(f"r{each}", str(each), 16000) for each in cards]


@pytest.mark.parametrize("seed", range(30))
def test_unasked_it_gets_the_highest_pair_sum_of_the_free_cards(seed):
    chance = Random(seed)
    scores = {pair: chance.choice((10, 20, 50, 150, 250)) for pair in combinations(range(8), 2)}
    node = scored([card(str(n)) for n in range(8)], lambda *pair: scores[tuple(sorted(pair))])
    busy, count = chance.sample(range(8), chance.randint(0, 3)), chance.randint(2, 4)
    pod = share_pod("p", gpu(chance.choice((None, 4000)), count=count))
    found = given(node, *full(*busy), pod, policy=chance.choice(("frugal", "spread", "pack")))

    def pair_sum(cards):
        return sum(map(scores.get, combinations(cards, 2)))

    best = max(map(pair_sum, combinations(sorted({*range(8)} - {*busy}), count)))
    assert pair_sum(map(int, found["p"])) == best


def test_single_cards_spare_the_linked_pairs():
    pods = [share_pod(name, gpu(count=n)) for name, n in zip("abcd", (1, 1, 2, 2), strict=True)]
    found = given(bridged((0, 3), (1, 4), (2, 5)), *pods)
    assert found == {"a": ["0"], "b": ["3"], "c": ["1", "4"], "d": ["2", "5"]}


@pytest.mark.parametrize(
    ("policy", "count", "cards"),
    [
        ("", 1, ["0"]),
        ("topology-aware", 1, ["2"]),
        ("", 2, ["0", "1"]),
        ("spread", 2, ["2", "3"]),
        ("spread,topology-aware", 2, ["0", "1"]),
    ],
)
def test_a_pods_own_order_comes_before_links_unless_it_says_otherwise(policy, count, cards):
    pod = share_pod("p", gpu(4000, count=count), annotations={POLICY: policy or "binpack"})
    if not policy and count > 1:
        del pod["metadata"]["annotations"][POLICY]
    used = running("r0", "0", 8000), running("r1", "1", 2000)
    assert given(bridged((0, 1), count=4), *used, pod) == {"p": cards}


def test_links_break_the_ties_of_a_pods_own_order():
    pod = share_pod("p", gpu(4000, count=2), annotations={POLICY: "binpack"})
    assert given(bridged((1, 4), (0, 2)), running("r", "1", 8000), pod) == {"p": ["1", "4"]}


@pytest.mark.parametrize(
    "text", [None, "", "[", "{}", "[]", '[{"uuid": "x", "score": {"y": 1}}]', '[{"score": 1}]']
)
def test_without_usable_scores_the_cards_share_a_numa_node(text):
    cards = [card(str(n), numa=numa) for n, numa in enumerate((0, 1, 1, 0))]
    node = card_node("n1", *cards, annotations={} if text is None else {SCORE: text})
    assert given(node, *full(3), share_pod("p", gpu(count=2))) == {"p": ["1", "2"]}


def test_a_pair_has_the_lower_of_its_two_scores_and_absurd_ones_do_no_harm():
    said = {(0, 1): 900, (1, 0): 10, (0, 2): -(10**30), (2, 3): 10**30, (3, 2): 10**30}
    node = scored([card(str(n)) for n in range(4)], lambda *pair: said.get(pair, 20))
    assert given(node, share_pod("p", gpu(count=2))) == {"p": ["2", "3"]}
    assert given(node, *full(2), share_pod("p", gpu(count=2))) == {"p": ["0", "3"]}


def test_numa_bind_takes_the_numa_node_with_the_best_set():
    node = scored([card(str(n), numa=n // 2) for n in range(4)], lambda a, b: 20 + 100 * (a + b))
    pod = share_pod("p", gpu(count=2), annotations={"nvidia.com/numa-bind": "true"})
    assert given(node, pod) == {"p": ["2", "3"]}


def test_an_init_container_reuses_its_pods_cards_before_better_linked_ones():
    pod = share_pod("p", gpu(), init=[gpu(count=2)])
    assert set(given(bridged((0, 1), count=3), pod)["p"]) == {"0", "2"}


def test_mig_instances_go_by_the_policy_alone():
    node = scored([mig_card(str(n)) for n in range(3)], lambda a, b: 20 + 100 * (a + b))
    assert given(node, share_pod("p", gpu(4000, count=2)), policy="spread") == {"p": ["0", "0"]}


@pytest.mark.parametrize("seed", range(60))
def test_links_never_decide_whether_a_pod_fits(seed):
    chance = Random(seed)
    cards = [card(str(n), chance.choice((8000, 16000))) for n in range(4)]
    asks = [gpu(chance.choice((5000, 8000, 12000)), count=chance.randint(1, 2)) for _ in range(3)]
    pod = share_pod("p", *asks, annotations={POLICY: chance.choice(("mutex", "topology-aware"))})
    linked = scored(cards, lambda a, b: Random(f"{seed}{a + b}").choice((10, 250)))
    assert len(given(linked, pod)["p"]) == len(given(card_node("n1", *cards), pod)["p"])


def test_the_best_linked_cards_are_passed_over_if_the_quota_cannot_afford_them():
    cards = [card(str(n), 8000 if n < 2 else 16000) for n in range(4)]
    node, pod = scored(cards, lambda a, b: 100 * (a + b)), share_pod("p", gpu(count=2))
    assert given(node, quota(gpumem=16000), pod) == {"p": ["0", "1"]}


@pytest.mark.parametrize(("far_pair", "cards"), [(50, ["2", "3"]), (250, ["0", "1"])])
def test_cards_leave_their_cores_only_for_nvlinks(far_pair, cards):
    present = [card(str(n), numa=n // 2) for n in range(4)]
    node = scored(present, lambda a, b: {1: far_pair, 5: 20}.get(a + b, 10))
    kubelet = machines.static(policy="single-numa-node", reserved="0,8")
    node["metadata"]["annotations"] |= machines.annotations(TWO_SOCKETS, kubelet)
    assert given(node, machines.pod("p", {"cpu": "8", GPU: 2})) == {"p": cards}


def test_a_card_lies_beside_the_nic_that_its_pod_claims():
    node = card_node("n1", *(card(str(n), numa=n) for n in range(2)))
    nic = c.resource_slice([c.device("nic", {"numaNode": 1})], driver="dra.net")
    claims = [{"name": "t", "resourceClaimTemplateName": "t"}]
    rest = c.device_class("nic", "dra.net"), c.claim_template("t", c.request(of="nic"))
    assert given(node, nic, *rest, share_pod("p", gpu(), resourceClaims=claims)) == {
        "p": ["1", "nic"]
    }


def test_a_copy_of_a_node_has_its_links():
    pods = [share_pod("p", gpu(count=2))]
    found = given(bridged((1, 4)), *full(*range(6)), *pods, add_nodes=1, like="n1")
    assert [each[-1] for each in found["p"]] == ["1", "4"]
