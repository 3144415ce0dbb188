"""Claims as pods and objects come and go. The bench checks the cache after every event."""

import random

import pytest

from berth.engine.core import Engine
from berth.engine.messages import (
    BindFailed,
    BindStarting,
    Evict,
    NodeGone,
    NodeSeen,
    ObjectGone,
    Placed,
    PodGone,
    PodSeen,
    Refused,
    Solve,
    Solved,
    Withdrawn,
)
from berth.fit.solver_jobs import FIRST_RETRY, Outcome
from berth.model.claims import MAX_RESERVATIONS, Claim, ClaimKey
from berth.model.devices import Slice
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from tests.support import claims as c
from tests.support.hard_claims import mig_slices, one_pod, profile, tight_packing
from tests.support.manifests import manifest

FAILED = Refusal("BindFailed", "it failed")


def bench_with(gpus, *objects):
    return c.ClaimBench(c.machine(), c.device_class(), c.resource_slice(c.gpus(gpus)), *objects)


def made_for(pod, name, *requests):
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": pod, "controller": True}
    claim = c.claim(name, *requests)
    claim["metadata"]["ownerReferences"] = [owner]
    return claim


def with_made_claim(pod, claim):
    status = {"resourceClaimStatuses": [{"name": "t", "resourceClaimName": claim}]}
    return c.claimant(pod, templates=["t"], status=status)


def test_a_device_stays_taken_from_the_decision_until_its_claim_lets_it_go():
    bench = bench_with(1, c.claim("a"), c.claim("b"))
    assert bench.given(c.claimant("first", "a"), c.claimant("p", "b")) == {"first": ["gpu-0"]}
    steps = [
        [BindStarting("first")],
        c.events(c.claimant("first", "a", nodeName="n1")),  # before its claim's write is seen
        c.events(c.held("a", "gpu-0", pods=["first"])),
        [PodGone("first")],  # the claim controller has yet to act
    ]
    for step in steps:
        assert bench.place(*step) == {}
    assert bench.given(c.claim("a")) == {"p": ["gpu-0"]}


def test_a_failed_bind_frees_the_device():
    bench = bench_with(1, c.claim("a"), c.claim("b"))
    bench.given(c.claimant("first", "a"), c.claimant("p", "b"))
    assert bench.place(BindStarting("first"), BindFailed("first", FAILED)) == {"p": "n1"}


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        (c.held("other", "gpu-1"), True),
        (c.held("other", "gpu-0"), False),
        (c.held("a", "gpu-0"), True),
        (c.held("a", "gpu-1"), False),
        (c.resource_slice([c.device("a-new-first"), *c.gpus(2)]), True),
        (c.resource_slice(c.gpus(2)[1:]), False),
        (c.claim("a") | {"metadata": {"name": "a", "uid": "a namesake"}}, False),
    ],
)
def test_a_promise_is_kept_only_while_its_own_devices_are_valid(change, kept):
    bench = bench_with(2, c.claim("a"))
    assert bench.given(c.claimant("p", "a")) == {"p": ["gpu-0"]}
    decisions = bench.send(*c.events(change), BindStarting("p"))
    assert any(isinstance(each, Withdrawn) for each in decisions) != kept


def test_a_shared_claim_is_allocated_once_and_freed_with_its_last_pod():
    bench = bench_with(1, c.machine("n0"), c.claim("shared"), c.claim("own"))
    pods = c.claimant("a", "shared"), c.claimant("b", "shared"), c.claimant("p", "own")
    assert bench.given(*pods) == {"a": ["gpu-0"], "b": ["gpu-0"]}
    assert bench.place(PodGone("a")) == {}
    assert bench.place(PodGone("b")) == {"p": "n1"}


def test_a_claim_on_a_shared_pool_serves_pods_on_every_node_that_reaches_it():
    term = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}
    pool = c.resource_slice(c.gpus(1), None, pool="a", nodeSelector={"nodeSelectorTerms": [term]})
    nodes = [c.machine(f"n{n}", {"rack": rack}, pods="1") for n, rack in enumerate("baab")]
    bench = c.ClaimBench(*nodes, c.device_class(), pool, c.claim("shared"))
    pods = c.events(*(c.claimant(name, "shared") for name in "xyz"))
    assert bench.place(*pods) == {"x": "n1", "y": "n2"}


def test_a_claim_takes_only_so_many_reservations():
    users = [f"user-{n}" for n in range(MAX_RESERVATIONS)]
    bench = bench_with(1, c.held("shared", "gpu-0", pods=users))
    assert bench.given(c.claimant("p", "shared")) == {}
    assert bench.refusal().code == "ClaimFull"
    assert bench.given(c.held("shared", "gpu-0", pods=users[1:])) == {"p": ["gpu-0"]}


@pytest.mark.parametrize(
    ("missing", "code"), [(1, "DeviceClassMissing"), (2, "OutOfDevices"), (3, "ClaimMissing")]
)
def test_a_pod_wakes_when_what_it_lacks_arrives(missing, code):
    objects = one_pod([c.resource_slice(c.gpus(1))], [c.claim("a")])
    late = objects.pop(missing)
    bench = c.ClaimBench()
    assert bench.given(*objects) == {}
    assert bench.refusal().code == code
    assert bench.given(late) == {"p": ["gpu-0"]}


def test_replicas_wait_together_yet_each_follows_its_own_claim():
    claims = [made_for(name, f"{name}-t", c.request("r", 2)) for name in "abc"]
    bench = bench_with(1, *claims)
    assert bench.given(*(with_made_claim(name, f"{name}-t") for name in "abc")) == {}
    before = bench.engine.steps
    bench.given(c.device_class("another"))
    assert bench.engine.steps == before + 1
    assert bench.given(made_for("c", "c-t")) == {"c": ["gpu-0"]}


def test_a_claim_that_was_made_for_another_pod_is_refused():
    bench = bench_with(1, made_for("other", "other-t"))
    assert bench.given(with_made_claim("p", "other-t")) == {}
    assert bench.refusal().code == "ClaimNotOwned"


def test_admin_access_needs_the_namespaces_label():
    def namespace(**labels):
        return manifest("v1", "Namespace", "default", {"labels": labels})

    watcher = c.claim("a", c.request(adminAccess=True))
    bench = bench_with(1, namespace(), c.held("other", "gpu-0"), watcher)
    assert bench.given(c.claimant("p", "a")) == {}
    assert bench.refusal().code == "AdminAccessDenied"
    labelled = namespace(**{"resource.kubernetes.io/admin-access": "true"})
    assert bench.given(labelled) == {"p": ["gpu-0"]}


def test_a_trial_frees_a_victims_claim_and_its_rollback_takes_it_again():
    victims = [c.claimant(name, name, nodeName="n1") for name in "ab"]
    claims = [c.held(name, f"gpu-{n}", pods=[name]) for n, name in enumerate("ab")]
    bench = bench_with(2, *claims, *victims, c.claim("wanted"))
    decisions = bench.settle(*c.events(c.claimant("p", "wanted", priority=5)))
    [victim] = [each.pod.uid for each in decisions if isinstance(each, Evict)]
    assert not any(isinstance(each, Placed) for each in decisions)
    assert bench.place(*c.events(c.claim(victim)), PodGone(victim)) == {"p": "n1"}


class TestAHardSearch:
    @pytest.fixture
    def engine(self):
        engine = Engine(defer_solving=True)
        easy = c.claim("easy", c.request("r", of="nic")), c.claimant("other", "easy")
        nics = c.device_class("nic", "nic"), c.resource_slice(c.gpus(1), driver="nic")
        for thing in c.events(*one_pod(*tight_packing()), *nics, *easy):
            seen = {Node: NodeSeen, Pod: PodSeen}.get(type(thing))
            engine.handle(seen(thing) if seen else thing, 0)
        return engine

    def test_holds_up_no_other_pod_and_is_placed_once_it_is_solved(self, engine):
        refused, placed, solve = engine.decide(0)
        assert (refused.pod.name, refused.reasons[0].refusal.code) == ("p", "Undecided")
        assert (type(placed), placed.pod.name) == (Placed, "other")
        assert not engine.busy
        engine.handle(Solved(solve.solver_job, solve.solver_job.solve(solve.effort)), 1)
        [placed] = engine.decide(1)
        assert len(c.results_of(placed)) == 15

    def test_that_runs_out_is_tried_again_later_and_harder(self, engine):
        *_, solve = engine.decide(0)
        now = 0
        for attempt in range(3):
            assert solve == Solve(solve.solver_job, 2**attempt)
            engine.handle(Solved(solve.solver_job, Outcome(None, 7)), now)
            assert engine.decide(now) == []
            assert engine.next_wake == now + FIRST_RETRY * 2**attempt
            [solve] = engine.decide(now := engine.next_wake)


def random_event(chance):
    node, name = f"n{chance.randrange(3)}", f"x{chance.randrange(6)}"
    gpu = f"gpu-{chance.randrange(3)}"
    wanted = chance.choice([c.request(), c.request("r", 2), c.share("r", "3"), profile("3g")])
    devices = chance.choice([c.gpus(2), c.gpus(3), [c.shareable(gpu, "8")]])
    objects = [
        c.machine(node, {"zone": chance.choice("ab")}),
        c.resource_slice(devices, node, generation=chance.randrange(2)),
        c.resource_slice(devices, None, pool="network", allNodes=True),
        *mig_slices(1, node),
        c.claim(name, wanted),
        c.held(name, gpu, node=node, pods=chance.choice([[], [name]])),
        c.claim_template("t", wanted),
        c.claimant(name, templates=["t"], priority=chance.randrange(2)),
        c.claimant(name, f"x{chance.randrange(6)}"),
        c.claimant(name, name, nodeName=node),
    ]
    events = [
        NodeGone(node),
        PodGone(name),
        BindStarting(name),
        BindFailed(name, FAILED),
        ObjectGone(Claim, ClaimKey("default", name)),
        ObjectGone(Slice, f"{node}-{c.DRIVER}"),
    ]
    return c.events(chance.choice(objects)) if chance.random() < 0.75 else [chance.choice(events)]


def test_the_cache_survive_any_order_of_events():
    decided = set()
    for seed in range(25):
        chance, bench = random.Random(seed), c.ClaimBench(c.device_class())
        for _ in range(50):
            bench.now += 1
            decided.update(map(type, bench.settle(*random_event(chance))))
        cluster_objects = [ObjectGone(*key) for key in bench.engine.cache.cluster_objects]
        bench.send(*cluster_objects, *(PodGone(f"x{n}") for n in range(6)))
        allocated = bench.engine.cluster.claims.allocated
        assert not any(vars(allocated).values()), f"seed {seed}"
    assert {Placed, Refused, Withdrawn} <= decided
