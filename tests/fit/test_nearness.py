"""A pod's cards and claimed devices lie on the NUMA nodes of the CPUs that kubelet gives it."""

import itertools
from pathlib import Path
from random import Random

import pytest

import berth
from berth.engine.messages import PodGone
from tests.support import claims as c
from tests.support import machines, shares
from tests.support.cores import TWO_SOCKETS
from tests.support.machines import static
from tests.support.manifests import manifest
from tests.support.shares import GPU, MEM

ON_0, ON_1 = "2", "8"
"""CPUs that kubelet takes from that NUMA node, as the first has only 6 to give."""
KUBELET = static(policy="single-numa-node", reserved="0,8")


def card_node(*numa, name="n1", kubelet=KUBELET, sizes=(), **more):
    """The cards are named after their positions."""
    pairs = itertools.zip_longest(numa, sizes, fillvalue=16000)
    cards = [shares.card(f"{name}-{n}", size, numa=at) for n, (at, size) in enumerate(pairs)]
    node = shares.card_node(name, *cards, **more)
    node["metadata"]["annotations"] |= machines.annotations(TWO_SOCKETS, kubelet)
    return node


def slice_node(*numa, name="n1", attribute="numaNode", **more):
    devices = [c.device(f"{name}-{n}", {attribute: at}) for n, at in enumerate(numa)]
    return [machines.node(name, TWO_SOCKETS, KUBELET, **more), c.resource_slice(devices, name)]


def claiming(name, *containers, **more):
    """Each container is its CPUs and the request of the template `t` that it uses."""
    claims = [{"name": "t", "resourceClaimTemplateName": "t"}]
    pod = machines.pod(name, *(cpus for cpus, _ in containers), resourceClaims=claims, **more)
    for written, (_, request) in zip(pod["spec"]["containers"], containers, strict=True):
        written["resources"]["claims"] = [{"name": "t", "request": request}]
    return pod


def given(*objects, **options):
    pods = berth.plan(*objects, **options).pods
    return {pod.name: [each["device"] for each in pod.devices] for pod in pods}


def test_the_card_is_on_the_only_numa_node_that_has_the_cpus():
    [pod] = berth.plan(Path(__file__).parent / "cases/card-near-cores.json").pods
    assert (pod.cpus, [each["device"] for each in pod.devices]) == ({"main": "2-3"}, ["GPU-numa1"])


@pytest.mark.parametrize("policy", ["frugal", "spread", "pack"])
@pytest.mark.parametrize("size", [{}, {MEM: 4000}], ids=["whole", "share"])
def test_cards_follow_the_cpus(policy, size):
    pods = [machines.pod(n, {"cpu": cpus, GPU: 2, **size}) for n, cpus in (("a", ON_1), ("b", "2"))]
    found = given(card_node(0, 1, 0, 1), *pods, policy=policy)
    assert found == {"a": ["n1-1", "n1-3"], "b": ["n1-0", "n1-2"]}


@pytest.mark.parametrize("order", ["binpack", "numa", "topology-aware"])
def test_a_pods_own_card_policy_chooses_among_the_near_cards(order):
    pod = machines.pod("p", {"cpu": ON_1, GPU: 1, MEM: 1000})
    pod["metadata"]["annotations"] = {"hami.io/gpu-scheduler-policy": order}
    assert given(card_node(0, 0, 1), shares.running("r", "n1-0", 1000), pod) == {"p": ["n1-2"]}


def test_each_container_gets_a_card_near_its_own_cpus():
    pod = machines.pod("p", {"cpu": ON_1, GPU: 1}, {"cpu": ON_0, GPU: 1})
    assert given(card_node(0, 1), pod) == {"p": ["n1-1", "n1-0"]}


def test_a_small_container_leaves_a_large_one_its_near_card():
    pod = machines.pod("p", *({"cpu": "2", GPU: 1, MEM: mib} for mib in (6000, 12000)))
    assert given(card_node(0, 0, 1, sizes=(16000, 8000)), pod) == {"p": ["n1-1", "n1-0"]}


@pytest.mark.parametrize(
    ("numa", "cards"), [((0, 1), ["n1-1", "n1-0"]), ((0, 0, 1), ["n1-0", "n1-1"])]
)
def test_if_too_few_cards_are_near_it_takes_the_best_linked_and_the_cpus_stay(numa, cards):
    [pod] = berth.plan(card_node(*numa), machines.pod("p", {"cpu": ON_1, GPU: 2})).pods
    assert [each["device"] for each in pod.devices] == cards
    assert pod.cpus == {"c0": "4-7,12-15"}


@pytest.mark.parametrize("policy", ["frugal", "spread", "pack"])
def test_the_one_node_of_many_with_a_near_card_is_found(policy):
    far = [card_node(0, name=f"n{n:03}") for n in range(300)]
    pod = machines.pod("p", {"cpu": ON_1, GPU: 1})
    assert given(*far, card_node(1, name="z"), pod, policy=policy) == {"p": ["z-0"]}


def test_a_node_is_judged_again_once_its_near_card_is_free():
    holder = shares.running("r", "b-1", 16000, on="b")
    first, second = (machines.pod(name, {"cpu": ON_1, GPU: 1}) for name in "pq")
    bench = shares.ShareBench(card_node(0, 0, name="a"), card_node(0, 1, name="b"), holder, first)
    gone = [PodGone(bench.pods[name].uid) for name in "rp"]
    assert bench.place(*gone, *c.events(second)) == {"q": "b"}


@pytest.mark.parametrize(
    "attribute",
    ["resource.kubernetes.io/numaNode", "dra.net/numaNode", "dra.cpu/numaNodeID", "numa_node"],
)
@pytest.mark.parametrize("kind", [int, str])
def test_claimed_devices_follow_the_cpus(attribute, kind):
    node = slice_node(*map(kind, (0, 1, 0, 1)), attribute=attribute)
    rest = c.device_class(), c.claim_template("t", c.request("r", 2))
    assert given(node, *rest, claiming("p", (ON_1, None))) == {"p": ["n1-1", "n1-3"]}


def test_a_device_that_names_only_its_pcie_root_lies_where_its_neighbour_does():
    gpus = [c.device(f"gpu-{n}", {c.PCIE_ROOT: f"pci{n}"}) for n in range(2)]
    nics = [c.device(f"nic-{n}", {c.PCIE_ROOT: f"pci{n}", "numaNode": n}) for n in range(2)]
    node = machines.node("n1", TWO_SOCKETS, KUBELET)
    slices = c.resource_slice(gpus), c.resource_slice(nics, driver="dra.net")
    rest = c.device_class(), c.claim_template("t"), claiming("p", (ON_1, None))
    assert given(node, *slices, *rest) == {"p": ["gpu-1"]}


def test_each_request_goes_by_the_container_that_uses_it():
    rest = c.device_class(), c.claim_template("t", c.request("a"), c.request("b"))
    pod = claiming("p", (ON_1, "a"), (ON_0, "b"))
    assert given(slice_node(0, 1), *rest, pod) == {"p": ["n1-1", "n1-0"]}


def test_an_earlier_choice_that_is_far_beats_a_later_one_that_is_near():
    options = {"far": c.option(where=f"{c.attribute('numaNode')} == 0"), "any": c.option()}
    rest = c.device_class(), c.claim_template("t", c.first_available("r", **options))
    assert given(slice_node(0, 1), *rest, claiming("p", (ON_1, None))) == {"p": ["n1-0"]}


def test_cpus_that_are_claimed_too_lie_with_the_device():
    cpus = [c.device(f"cpus-{n}", {"numaNodeID": n}) for n in range(2)]
    gpus = [c.device("gpu", {"numaNode": 1})]
    slices = c.resource_slice(cpus, driver="dra.cpu"), c.resource_slice(gpus)
    classes = c.device_class(), c.device_class("cpu", "dra.cpu")
    # The CPUs that are broken into would be the first choice.
    held = (
        c.held("other", "nic", driver="dra.net"),
        c.resource_slice([c.device("nic", {"numaNode": 0})], driver="dra.net"),
    )
    claim = c.claim("x", c.request("cpus", of="cpu"), c.request("gpu"))
    found = given(c.machine(), *slices, *classes, *held, claim, c.claimant("p", "x"))
    assert found == {"p": ["cpus-1", "gpu"]}


def test_an_extended_resource_from_a_class_is_near_too():
    nodes = slice_node(0, name="a"), slice_node(0, 1, name="b")
    pod = machines.pod("p", {"cpu": ON_1, GPU: 1})
    assert given(*nodes, c.device_class(extendedResourceName=GPU), pod) == {"p": ["b-1"]}


def test_a_gangs_members_each_get_near_devices_or_else_far_ones():
    group = manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": 3})
    pods = [claiming(f"p{n}", ("4", None)) for n in range(3)]
    for pod in pods:
        pod["metadata"]["labels"] = {"scheduling.x-k8s.io/pod-group": "g"}
    rest = c.device_class(), c.claim_template("t"), group, *pods
    assert given(slice_node(1, 1, 0), *rest) == {"p0": ["n1-2"], "p1": ["n1-0"], "p2": ["n1-1"]}
    assert all(given(slice_node(0, 0, 0), *rest).values())


@pytest.mark.parametrize("seed", range(40))
def test_a_claim_is_all_near_if_brute_force_finds_that_and_fits_if_it_finds_any_way(seed):
    chance = Random(seed)
    traits = [{"numaNode": chance.randrange(2), "kind": chance.randrange(2)} for _ in range(7)]
    kind, count = chance.randrange(2), chance.randint(1, 2)
    requests = c.request("a", 1, f"{c.attribute('kind')} == {kind}"), c.request("b", count)
    template = c.claim_template("t", *requests, constraints=[c.same("kind", "b")])
    ways = [
        picks
        for picks in itertools.permutations(range(len(traits)), 1 + count)
        if traits[picks[0]]["kind"] == kind and len({traits[n]["kind"] for n in picks[1:]}) == 1
    ]
    devices = c.resource_slice([c.device(str(n), each) for n, each in enumerate(traits)])
    node, pod = machines.node("n1", TWO_SOCKETS, KUBELET), claiming("p", (ON_1, None))
    picked = tuple(map(int, given(node, devices, c.device_class(), template, pod)["p"]))

    def is_near(picks):
        return all(traits[n]["numaNode"] == 1 for n in picks)

    assert picked in (list(filter(is_near, ways)) or ways or [()])
