"""The default policy, by what it spares. Nodes are named so that a tie would go the other way."""

import random

import pytest

import berth
from berth.engine.messages import PodGone
from berth.policies.frugal import Forecast
from berth.policies.mix import REMEMBERED, Mix
from berth.policies.stranded import CpuPodCosts
from tests.support import claims as c
from tests.support import model, objects
from tests.support.model import Bench
from tests.support.shares import GPU, ShareBench, card, card_node, gpu, running, share_pod


def machine(name, gpus=8, cpu="64", resource=GPU, **labels):
    return objects.node(name, cpu=cpu, resources={resource: str(gpus)}, labels=labels)


def job(name, gpus=1, cpu="4", resource=GPU, **spec):
    return objects.pod(name, cpu=cpu, resources={resource: str(gpus)} if gpus else None, **spec)


def nodes(*things, **options):
    return [pod.node for pod in berth.plan(things, **options).pods]


@pytest.mark.parametrize("resource", [GPU, "amd.com/gpu", "google.com/tpu"])
def test_whole_nodes_are_kept_for_jobs_that_have_not_been_seen_yet(resource):
    cluster = [machine(name, resource=resource) for name in "abc"]
    assert nodes(cluster, [job(f"p{n}", resource=resource) for n in range(9)]) == [*"a" * 8, "b"]


def test_a_share_goes_where_it_leaves_a_size_that_pods_ask_for():
    cluster = card_node("n1", card("tight", 1000), card("roomy", 1000), card("other", 1000))
    held = running("a", "tight", 650), running("b", "roomy", 400), running("c", "other", 300)
    popular = [running(f"d{n}", "x", 300, on="elsewhere") for n in range(5)]
    bench = ShareBench(cluster, *held, *popular, share_pod("p", gpu(200)))
    assert bench.cards("p") != ["tight"]  # best fit would leave 150, which nobody can use


def test_small_shares_leave_idle_cards_idle():
    pods = [share_pod(f"p{n}", gpu(2000)) for n in range(8)]
    bench = ShareBench(card_node("n1", card("a"), card("b")), card_node("n2", card("c")), *pods)
    assert len({bench.cards(f"p{n}")[0] for n in range(8)}) == 1


def test_a_model_that_others_depend_on_is_spared():
    cluster = machine("a", model="rare"), machine("b", model="common"), machine("c", model="common")
    choosy = job("choosy", nodeSelector={"model": "rare"})
    assert nodes(cluster, job("easy"), choosy) == ["b", "a"]


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_pod_that_wants_much_cpu_starves_no_gpus(gpus):
    cluster = machine("a", 8, cpu="64"), machine("b", 1, cpu="48")
    usual = [job(f"usual{n}", cpu="8", nodeName="elsewhere") for n in range(4)]
    assert nodes(cluster, usual, job("hungry", gpus, cpu="36")) == ["b"]


def test_pods_without_accelerators_are_spread_over_the_nodes_without():
    cluster = machine("a"), objects.node("b"), objects.node("c")
    plain = [job(f"p{n}", 0, cpu="1") for n in range(4)]
    assert nodes(cluster, job("trains"), plain) == [*"abcbc"]


def test_a_preference_outweighs_it():
    wish = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["z"]}]}
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": wish}]
    }
    pods = job("old", nodeName="a"), job("p", affinity={"nodeAffinity": preferred})
    assert nodes(machine("a"), machine("b", zone="z"), pods) == ["b"]


@pytest.mark.parametrize(
    ("written", "chosen", "placed"),
    [("", None, "aa"), ("fair", None, "ab"), ("fair", "frugal", "aa"), ("", "spread", "ab")],
)
def test_a_policy_that_is_named_wins(tmp_path, written, chosen, placed):
    named = f"nodesortpolicy: {{type: {written}}}, " if written else ""
    file = tmp_path / "queues.yaml"
    root = "{name: root, submitacl: '*', queues: [{name: default}]}"
    file.write_text(f"partitions: [{{name: default, {named}queues: [{root}]}}]")
    things = machine("a"), machine("b"), job("p"), job("q")
    assert nodes(things, queues=file, policy=chosen) == list(placed)


def test_the_mix_forgets_what_has_stopped_coming():
    old, new = ShareBench(job("old", 8), job("new")).pods.values()
    mix = Mix(lambda _: {})
    for pod in (old, *[new] * 2 * REMEMBERED):
        mix.see(pod)
    assert [kind.cards for kind, _ in mix.summary[GPU].kinds] == [1]


class TestDeviceClaims:
    """The same savings as for counted cards."""

    def cluster(self, **cards):
        yield c.device_class()
        for name, count in cards.items():
            yield objects.node(name, cpu="16")
            yield from [c.resource_slice(c.gpus(count), name)] if count else []
        yield from (c.claim_template(f"x{n}", c.request("r", n)) for n in (1, 4))

    def claimant(self, name, count, cpu="4", **spec):
        wanted = [{"name": "gpus", "resourceClaimTemplateName": f"x{count}"}]
        return objects.pod(name, cpu=cpu, resourceClaims=wanted, **spec)

    def test_a_small_claim_spares_the_node_that_a_large_one_needs(self):
        pods = [self.claimant("small", 1, "1"), self.claimant("large", 4)]
        assert nodes(list(self.cluster(a=4, b=1)), pods) == ["b", "a"]

    def test_a_pod_without_claims_keeps_off_the_cards_that_it_would_starve(self):
        pods = [objects.pod("plain", cpu="14"), self.claimant("large", 4, "16")]
        assert nodes(list(self.cluster(a=4, b=0)), pods) == ["b", "a"]

    def test_cards_that_a_claim_holds_are_not_counted_as_free(self):
        held = c.held("other", "gpu-0", "gpu-1", "gpu-2", node="b")
        assert nodes(list(self.cluster(a=4, b=4)), [held, self.claimant("small", 1, "1")]) == ["b"]


def test_kept_scores_equal_fresh_ones_as_pods_come_and_go(monkeypatch):
    monkeypatch.setattr(CpuPodCosts, "_MOST", 3)
    monkeypatch.setattr("berth.policies.mix.is_accelerator", lambda name: "gpu" in name)
    chance = random.Random(1)
    bench = Bench(*(model.node(f"n{n}", cpu=16, gpu=4 * bool(n)) for n in range(6)))
    forecast, cluster = bench.engine.state.forecast, bench.engine.cluster
    for n in range(80):
        pod = model.pod(f"p{n}", chance.randint(1, 5), gpu=int(n % 3 == 0))
        gone = [PodGone(uid) for uid in bench.engine.cache.assignments if chance.random() < 0.1]
        bench.settle(*gone, pod)
        kept, fresh = (
            each.waste(cluster, pod, forecast.mix.kinds(pod)).tolist()
            for each in (forecast, Forecast(forecast.mix))
        )
        assert kept == fresh, n
        assert any(kept), n
