"""Plans of the busy cluster pass its checker, which finds each planted fault."""

import json

import pytest

from tests.support import busy
from tests.support.busy.outcome import Outcome
from tests.support.busy.pools import CARD_MIB, DEVICES, GPU, GPU_CORES, GPU_MEMORY, TOPOLOGY
from tests.support.busy.teams import OVERSPENT
from tests.support.command import run


@pytest.mark.parametrize(("seed", "options"), [(1, ()), (2, ()), (3, ("no-queues",))])
def test_the_plan_is_clean_and_decided(seed, options):
    cluster = busy.generate(100, seed, options)
    plan = json.loads(run("plan", "-", "-o", "json", given=cluster).stdout)
    assert busy.faults(cluster, plan) == {}
    assert [pod["name"] for pod in plan["pods"] if pod["state"] == "undecided"] == []
    assert busy.gpus_moved(cluster, plan).evicted > 0


@pytest.mark.parametrize("dialect", busy.DIALECTS)
def test_the_plan_is_clean_and_decided_under_each_dialect(dialect):
    cluster = busy.generate(30, 1)
    given = busy.translated(cluster, dialect)
    plan = json.loads(run("plan", "-", "-o", "json", given=given).stdout)
    assert busy.faults(cluster, plan, dialect) == {}
    assert {pod["state"] for pod in plan["pods"]} == {"placed", "waiting"}
    root = dialect if dialect in ("kai", "koordinator") else "volcano"
    assert {pod["queue"].split(".")[0] for pod in plan["pods"]} == {root}
    assert busy.gpus_moved(cluster, plan).evicted > 0


def test_the_plan_is_clean_and_decided_on_the_newest_kubernetes():
    cluster = busy.generate(30, 1)
    given = busy.on_newest_kubernetes(cluster)
    plan = json.loads(run("plan", "-", "-o", "json", given=given).stdout)
    assert busy.faults(cluster, plan) == {}
    assert {pod["state"] for pod in plan["pods"]} == {"placed", "waiting"}
    assert any(pod["devices"] for pod in plan["pods"])


def test_leaving_out_a_kind_of_work_changes_no_other():
    def pods(*options):
        items = busy.generate(20, 1, options)["items"]
        return {it["metadata"]["name"]: it["spec"] for it in items if it["kind"] == "Pod"}

    others = {name: spec for name, spec in pods().items() if not name.startswith("gang-")}
    assert pods("no-gangs") == others != pods()
    with pytest.raises(ValueError, match="no-gang"):
        pods("no-gang")


class Forgery:
    """A plan that owes nothing to Berth. At first every pod waits, with an excuse."""

    def __init__(self):
        self.cluster = busy.generate(100, 1, backlog=3)
        self._pods = Outcome(self.cluster, {"pods": []}).pods.values()
        waits = {"state": "waiting", "evicts": [], "reasons": [{"code": "RoomIsReserved"}]}
        self.answers = {
            pod.name: {"namespace": pod.metadata["namespace"], "name": pod.metadata["name"]} | waits
            for pod in self._pods
            if not pod.ran
        }

    @property
    def plan(self):
        return {"pods": list(self.answers.values())}

    def all(self, stem, test=lambda pod: True):
        return [pod for pod in self._pods if pod.metadata["name"].startswith(stem) and test(pod)]

    def one(self, stem, test=lambda pod: True):
        return self.all(stem, test)[0]

    def siblings(self, stem, test):
        app = self.one(stem, test).metadata["labels"]["app"]
        return self.all(f"{app}-", test)

    def say(self, pods, **fields):
        for pod in pods:
            self.answers[pod.name].update(fields)

    def place(self, pod, node, devices=(), evicts=()):
        victims = [victim.name for victim in evicts]
        self.say([pod], state="placed", node=node, devices=devices, evicts=victims, reasons=[])

    def evict(self, *victims, test=lambda pod: True):
        self.place(self.one("single-", test), "h100-0000", evicts=victims)


def claimed(node, *indices):
    return [{"claim": "gpus", "pool": node, "device": f"gpu-{index}"} for index in indices]


def share(card, pod):
    size = {"memoryMiB": pod.asks[GPU_MEMORY], "cores": pod.asks[GPU_CORES]}
    return [{"container": "main", "device": card, **size}]


def selects(pod):
    return "selectors" in pod.claim["requests"][0]["exactly"]


def spreads_strictly(pod):
    return pod.spec["topologySpreadConstraints"][0]["whenUnsatisfiable"] == "DoNotSchedule"


def cards_of_a_full_node(forged):
    forged.place(forged.one("single-"), forged.one("train-").node)


def a_device_in_use(forged):
    """The holder of another device leaves, so the node has enough by count."""
    holder = forged.one("exp-", lambda pod: len(pod.devices) == 1)
    victim = forged.one("exp-", lambda pod: pod.node == holder.node and pod is not holder)
    pod = forged.one("claim-", lambda pod: pod.asks[DEVICES] == 1)
    device = {"claim": "gpus", "pool": holder.node, "device": holder.devices[0][1]}
    forged.place(pod, holder.node, [device], evicts=[victim])


def memory_of_a_full_card(forged):
    holder, pod = (
        forged.one(it, lambda p: p.asks[GPU_MEMORY] > 12000) for it in ("model", "share")
    )
    forged.place(pod, holder.node, share(holder.shares[0].card, pod))


def gang_in_two_zones(forged):
    members = forged.siblings("gang-", lambda pod: TOPOLOGY in pod.metadata["annotations"])
    for number, pod in enumerate(members):
        forged.place(pod, "h100-0016" if number else "h100-0000")


def slice_in_two_racks(forged):
    for number, pod in enumerate(forged.all("sliced-")):
        forged.place(pod, "h100-0016" if number else "h100-0000")


def crowd(stem, node, test=lambda pod: True):
    return lambda forged: [forged.place(pod, node) for pod in forged.all(stem, test)]


def one_victim_for_two(forged):
    for pod in forged.all("single-")[:2]:
        forged.place(pod, "h100-0000", evicts=[forged.one("job-")])


def victim_of_higher_priority(forged):
    victim = forged.one("job-", lambda pod: pod.spec["priority"] > 0)
    forged.evict(victim, test=lambda pod: pod.spec["priority"] == 0)


def victim_of_the_same_team(forged):
    victim = forged.one("job-")
    forged.evict(victim, test=lambda pod: pod.queue == victim.queue)


def claim_on(node, indices, test):
    def plant(forged):
        pod = forged.one("claim-", lambda pod: pod.asks[DEVICES] == len(indices) and test(pod))
        forged.place(pod, node, claimed(node, *indices))

    return plant


def told(*codes):
    reasons = [{"code": code} for code in codes]
    return lambda forged: forged.say(forged.all("single-"), reasons=reasons)


PLANTED = [
    ("not answered once", lambda f: f.answers.popitem()),
    ("evicts but waits", lambda f: f.say([f.one("single-")], evicts=[f.one("job-").name])),
    ("no reason", told()),
    ("waits with WouldPreempt", told("WouldPreempt")),
    ("waits but fits", told("OutOfcpu")),
    ("wrong pool", lambda f: f.place(f.one("single-"), "cpu-0000")),
    ("wrong devices", lambda f: f.place(f.one("claim-"), "dra-0000")),
    ("wrong devices", lambda f: f.place(f.one("plain-"), "dra-0000")),
    ("wrong share", lambda f: f.place(f.one("share-"), "l4-0000")),
    ("device not selected", claim_on("dra-0000", [0], selects)),
    ("devices across NUMA nodes", claim_on("dra-0001", [3, 4], lambda p: "constraints" in p.claim)),
    ("node overfull", cards_of_a_full_node),
    ("node overfull", a_device_in_use),
    ("node overfull", memory_of_a_full_card),
    ("partial gang", lambda f: f.place(f.one("gang-"), "h100-0000")),
    ("partial gang", lambda f: f.evict(f.one("train-"))),
    ("gang across domains", gang_in_two_zones),
    ("slice across racks", slice_in_two_racks),
    ("placed on a spent budget", crowd("single-", "h100-0000", lambda p: OVERSPENT in p.queue)),
    ("budget is not spent", told("BudgetSpent")),
    ("skew", crowd("web-", "cpu-0000", spreads_strictly)),
    ("anti-affinity", crowd("web-", "cpu-0000", lambda pod: "affinity" in pod.spec)),
    ("queue above its maximum", crowd("single-", "h100-0000")),
    ("victim twice", one_victim_for_two),
    ("victim did not run", lambda f: f.evict(f.one("web-"))),
    ("victim is a daemon", lambda f: f.evict(f.one("cni-"))),
    ("victim's priority", victim_of_higher_priority),
    ("victim in the same leaf", victim_of_the_same_team),
    ("victim below its guarantee", lambda f: f.evict(*f.all("svc-"))),
    ("needless victim", lambda f: f.evict(f.one("svc-"))),
]


@pytest.fixture
def forged():
    return Forgery()


def test_a_plan_in_which_nothing_moves_is_clean(forged):
    assert busy.faults(forged.cluster, forged.plan) == {}


@pytest.mark.parametrize(("kind", "plant"), PLANTED, ids=[kind for kind, _ in PLANTED])
def test_the_checker_finds_a_planted_fault(forged, kind, plant):
    plant(forged)
    assert kind in busy.faults(forged.cluster, forged.plan)


def test_gpus_are_counted_as_cards_devices_and_parts_of_cards(forged):
    victims = forged.one("train-"), forged.one("model-", lambda p: p.asks[GPU_MEMORY] == 2000)
    forged.evict(*victims, forged.one("svc-"), test=lambda pod: pod.asks[GPU] == 2)
    claim_on("dra-0000", [0], selects)(forged)
    forged.place(forged.one("share-", lambda pod: pod.asks[GPU_MEMORY] == 8000), "l4-0000")
    moved = busy.gpus_moved(forged.cluster, forged.plan)
    assert moved == pytest.approx((2 + 1 + 8000 / CARD_MIB, 8 + 2000 / CARD_MIB))
