"""Predictions and reports in the engine's cache, and what a refused pod is told."""

import pytest

from berth.engine.messages import ObjectGone, ObjectSeen, Placed, PodGone
from berth.model.cpus import StaleAgent
from berth.model.cpusets import format_set
from tests.support import machines, model
from tests.support.cores import node, pod
from tests.support.machines import GPU, static
from tests.support.model import Bench

FULL = "full-pcpus-only"
PLAIN, SINGLE = static(reserved="0,8"), static(policy="single-numa-node", reserved="0,8")
GPUS = {GPU: {"0": 2, "1": 2}}
MEMORY = {"memory": {"0": 4 * 2**30, "1": 4 * 2**30}}


def cpus_of(bench, *things):
    """What the pods that were placed would get."""
    return {
        decision.pod.name: ",".join(map(format_set, decision.allotments[0].cpus.values()))
        for decision in bench.settle(*things)
        if isinstance(decision, Placed)
    }


@pytest.mark.parametrize(
    ("host", "candidate", "code", "message", "curable"),
    [
        (
            node("n", static(FULL)),
            pod("p", "3"),
            "SMTAlignmentError",
            "3 CPUs is not a multiple of 2 threads per core; ask for 2 or 4",
            False,
        ),
        (
            node("n", static(FULL)),
            pod("p", "1"),
            "SMTAlignmentError",
            "1 CPU is not a multiple of 2 threads per core; ask for 2",
            False,
        ),
        (
            node("n", static(FULL, reserved="0,8")),
            pod("p", "8", init=["8"]),
            "SMTAlignmentError",
            "needs 8 CPUs on whole cores, and only 6 are free beside its init containers'; "
            "ask for 6",
            False,
        ),
        (
            node("n", SINGLE, {"other": {"c0": "4-5"}}),
            pod("p", "7"),
            "TopologyAffinityError",
            "needs 7 CPUs within one NUMA node, and only 6 are free there; ask for 6",
            True,
        ),
        (
            node("n", static(policy="restricted", reserved="0,4")),
            pod("p", "8"),
            "TopologyAffinityError",
            "needs 8 CPUs within one NUMA node, and only 7 are free there; ask for 7 or 9",
            False,
        ),
        (
            node("n", SINGLE),
            pod("p", "8", init=["2"]),
            "TopologyAffinityError",
            "needs 8 CPUs within one NUMA node, but an init container ties it to NUMA node 0; "
            "give the init container a fraction of a CPU, so that it is not pinned",
            False,
        ),
        (
            node("n", PLAIN, {"other": {"c0": "1-7"}}),
            pod("p", "8"),
            "UnexpectedAdmissionError",
            "needs 8 CPUs to itself, and only 7 are free; ask for 7",
            True,
        ),
        (
            node("n", SINGLE, None, GPUS),
            pod("p", {GPU: "3"}),
            "TopologyAffinityError",
            f"needs 3 {GPU} within one NUMA node, and only 2 are free there; ask for 2",
            False,
        ),
        (
            node("n", SINGLE, {"other": {"c0": "1"}}, GPUS, {"other": {GPU: {"1": 2}}}),
            pod("p", {"cpu": "6", GPU: "1"}),
            "TopologyAffinityError",
            f"needs 1 {GPU} and 6 CPUs on the same NUMA node, and they are free only apart; "
            "free some, or ask for less",
            True,
        ),
        (
            node("n", static(policy="restricted"), None, GPUS),
            pod("p", {"cpu": "2", GPU: "4"}),
            "TopologyAffinityError",
            f"needs 4 {GPU} on 2 NUMA nodes but 2 CPUs on one NUMA node, and kubelet wants one "
            "set of NUMA nodes for all; size them to span equally many",
            False,
        ),
        (
            node("n", SINGLE, None, MEMORY),
            pod("p", {"memory": "5Gi"}),
            "TopologyAffinityError",
            "needs 5 GiB of memory within one NUMA node, and so much is not free there; "
            "ask for less, as even an empty node would refuse it",
            False,
        ),
        (
            node("n", static(FULL, policy="single-numa-node"), {"other": {"c0": "1-15"}}),
            pod("p", "3"),
            "TopologyAffinityError",
            "needs 3 CPUs within one NUMA node, and none are free there; "
            "ask for 2 or 4, as even an empty node would refuse it",
            False,
        ),
    ],
)
def test_a_refusal_has_kubelets_code_and_says_what_would_work(
    host, candidate, code, message, curable
):
    bench = Bench(host, model.pod("other", on="n"))
    (reason,) = bench.explain(candidate).reasons
    refusal = reason.refusal
    assert (refusal.code, refusal.message, refusal.curable, reason.nodes) == (
        code,
        message,
        curable,
        1,
    )


def test_nodes_that_break_one_rule_are_counted_together_and_the_nearest_speaks():
    tight, looser = {"a": {"c0": "1-2,4-7"}}, {"b": {"c0": "1,4-7"}}
    bench = Bench(node("n1", SINGLE, tight), node("n2", SINGLE, looser))
    bench.send(pod("a", "6", on="n1"), pod("b", "5", on="n2"))
    answer = bench.explain(pod("p", "6"))
    assert list(map(str, answer.reasons)) == [
        "2 nodes: needs 6 CPUs within one NUMA node, and only 5 are free there; ask for 5"
    ]
    assert answer.nearest.shortfalls[0].hint.startswith("ask for")


def test_a_prediction_lasts_until_the_report_replaces_it():
    bench = Bench(node("n", PLAIN))
    assert cpus_of(bench, pod("a", "2")) == {"a": "1,9"}
    assert cpus_of(bench, pod("a", "2", on="n"), pod("b", "2")) == {"b": "2,10"}
    bench.send(PodGone("b"), node("n", PLAIN, {"a": {"c0": "3,11"}}))
    assert cpus_of(bench, pod("c", "4")) == {"c": "1-2,9-10"}


def test_a_report_of_only_the_first_container_replaces_nothing():
    bench = Bench(node("n", PLAIN))
    bench.settle(pod("a", "2", "2"))
    bench.send(pod("a", "2", "2", on="n"), node("n", PLAIN, {"a": {"c0": "1,9"}}))
    assert cpus_of(bench, pod("b", "2")) == {"b": "3,11"}


@pytest.mark.parametrize("pod_first", [False, True])
def test_a_reported_pod_holds_its_cpus_whichever_is_seen_first(pod_first):
    things = [node("n", PLAIN, {"a": {"c0": "2,10"}}), pod("a", "2", on="n")]
    bench = Bench(*reversed(things) if pod_first else things)
    assert cpus_of(bench, pod("b", "4")) == {"b": "1,3,9,11"}


def test_a_pod_that_is_gone_holds_nothing_though_the_report_still_lists_it():
    bench = Bench(node("n", SINGLE, {"a": {"c0": "4-7,12-15"}}), pod("a", "8", on="n"))
    assert cpus_of(bench, pod("b", "8")) == {}
    assert cpus_of(bench, PodGone("a")) == {"b": "4-7,12-15"}


def test_a_static_pod_is_known_by_its_mirror():
    mirror = pod(
        "m-1", "2", on="n", metadata={"annotations": {"kubernetes.io/config.mirror": "f0"}}
    )
    bench = Bench(node("n", PLAIN), mirror, node("n", PLAIN, {"f0": {"c0": "3,11"}}))
    assert cpus_of(bench, pod("b", "4")) == {"b": "1-2,9-10"}


def test_a_pod_wakes_when_less_room_moves_its_init_container():
    bench = Bench(node("n", SINGLE))
    assert bench.place(pod("tied", "8", init=["2"])) == {}
    assert cpus_of(bench, pod("filler", "6")) == {"filler": "1-3,9-11", "tied": "4-7,12-15,4,12"}


def test_a_node_without_a_trusted_agent_is_scheduled_by_quantity_and_explain_says_so():
    bench = Bench(node("stale", static(FULL)), node("known", static(FULL)), model.node("bare"))
    odd = pod("p", "3")
    assert bench.fits(odd) == ["bare"]
    bench.send(ObjectSeen(StaleAgent("stale")))
    answer = bench.explain(odd)
    assert answer.fits == ("bare", "stale")
    assert list(map(str, answer.notes)) == [
        "1 node: scheduled by quantity, as no agent reports the cores",
        "1 node: scheduled by quantity, as the agent is stale",
    ]
    assert bench.explain(pod("shared", "500m")).notes == ()
    bench.send(ObjectGone(StaleAgent, "stale"))
    assert bench.fits(odd) == ["bare"]


@pytest.mark.parametrize("policy", ["spread", "pack"])
@pytest.mark.parametrize(
    ("kubelet", "scattered", "gathered", "ask"),
    [
        (static(policy="best-effort", reserved="0,8"), "1-2,4-6,12", "1-3,9-11", "6"),
        # Without a topology policy, kubelet starts on the fuller NUMA node though the other fits.
        (PLAIN, "1-2,9-10", "1-3,9-11", "4"),
    ],
)
def test_the_better_aligned_node_wins(policy, kubelet, scattered, gathered, ask):
    for good, bad in (("a", "b"), ("b", "a")):
        bench = Bench(
            node(bad, kubelet, {"x": {"c0": scattered}}),
            node(good, kubelet, {"y": {"c0": gathered}}),
            pod("x", "1500m", on=bad),
            pod("y", "2500m", on=good),
            policy=policy,
        )
        assert bench.place(pod("p", ask)) == {"p": good}


def test_a_node_with_cpus_beside_the_gpu_wins():
    kubelet, cpus = static(policy="best-effort"), {"x": {"c0": "1-3,8-11"}}
    bench = Bench(
        node("apart", kubelet, cpus, GPUS, {"x": {GPU: {"1": 2}}}),
        node("beside", kubelet, {"y": cpus["x"]}, GPUS, {"y": {GPU: {"0": 2}}}),
        pod("x", {"cpu": "7", GPU: "2"}, on="apart"),
        pod("y", {"cpu": "7", GPU: "2"}, on="beside"),
    )
    assert bench.place(pod("p", {"cpu": "2", GPU: "1"})) == {"p": "beside"}


def test_it_has_no_say_where_kubelet_pins_nothing():
    ledger = Bench(node("n", {}, rows=machines.machine())).engine.cluster.cpus
    assert ledger.need(pod("p", "2")) is None
    ledger = Bench(node("n", PLAIN)).engine.cluster.cpus
    assert ledger.need(pod("p", "1500m")) is None
    assert ledger.need(pod("p", "2")) == ledger.need(pod("q", {"cpu": "2", "memory": "1Gi"}))
