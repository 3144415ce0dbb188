"""Every fix starts the whole job, the cheapest comes first, and a job that can be helped is."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from unittest.mock import Mock

import pytest

import berth
from berth import FixKind
from berth.engine.api import Adviser
from berth.engine.moves import movable
from berth.fit.shares import limits
from berth.offline import planning
from berth.offline.scenario import read_scenario
from tests.support import shares
from tests.support.command import run
from tests.support.manifests import manifest
from tests.support.objects import node, pod
from tests.support.queue_files import tree
from tests.support.situations import GPU, Situation

TASKS = Path(__file__).parents[3] / "shared/cases/tasks"
KINDS = [kind.value for kind in berth.FixKind]


def planned(situation):
    options = dict(situation.options)
    objects = situation.objects()
    if moved := options.pop("moved", ()):  # Which card a moved pod gets is for the plan to say.
        for each in (it for it in objects if it["metadata"]["name"] in moved):
            each["metadata"]["annotations"].pop(shares.RECORD, None)
    return berth.plan(objects, preemption="off", **options).pods


def followed(seed):
    """The kinds of the fixes that the job got, each of which has worked. None if it fits."""
    situation = Situation(seed)
    first, *others = planned(situation)
    if first.state == "placed":
        return None
    assert all(each.nearest_miss == first.nearest_miss for each in others)
    assert sum(reason.nodes for reason in first.reasons) in (0, len(situation.nodes))
    fixes = [each for each in first.nearest_miss.shortfalls if each.fix]
    for each in fixes:
        after = planned(situation.after(each.fix, each.blockers))
        assert {it.state for it in after} == {"placed"}, (seed, each.fix, after[0].reasons)
        if len(steps := re.split(r", and (?=wait for )", each.fix)) == 2 and "let " not in each.fix:
            only_waited = situation.after(steps[1], each.blockers)
            assert planned(only_waited)[0].state != "placed", (seed, each.fix)
        if each.kind == "wait" and first.start:
            assert first.start.after in each.blockers, seed
    kinds = [each.kind.value for each in fixes]
    assert kinds == sorted(set(kinds), key=KINDS.index)
    return kinds


def test_followed_to_the_letter_each_fix_starts_the_whole_job():
    waiting = [kinds for kinds in map(followed, range(80)) if kinds is not None]
    assert set(Counter(kind for kinds in waiting for kind in kinds)) == set(KINDS)
    assert sum(map(bool, waiting)) > 0.9 * len(waiting)


def fixes_of(*objects, **options):
    [first, *_] = (it for it in berth.plan(*objects, **options).pods if it.state != "placed")
    return [each.fix for each in first.nearest_miss.shortfalls]


def machine(name, **fields):
    return node(name, resources={GPU: "8"}, **fields)


def on_gpus(name, count, **fields):
    return pod(name, resources={GPU: str(count)}, **fields)


def test_an_empty_cordoned_node_comes_before_freeing_anything():
    cluster = machine("a"), machine("b", unschedulable=True), on_gpus("old", 6, nodeName="a")
    assert fixes_of(cluster, on_gpus("new", 8)) == [
        "uncordon b",
        "wait for default/old to end",
        "add 1 node like a",
        "ask for at most 2 GPUs",
    ]


def test_so_does_a_cordoned_card():
    cordon = {"hami.io/device-cordon": "b"}
    cards = shares.card_node("n1", shares.card("a"), shares.card("b"), annotations=cordon)
    pods = shares.running("old", "a", 16000), shares.share_pod("new", shares.gpu(9000))
    assert fixes_of(cards, pods)[0] == "uncordon the card b of n1"


def test_a_move_within_a_node_names_the_card():
    cards = shares.card_node("n1", shares.card("a", 16000), shares.card("b", 16000))
    pods = shares.running("x", "a", 5000), shares.running("y", "b", 5000)
    fixes = fixes_of(cards, pods, shares.share_pod("new", shares.gpu(12000)))
    assert fixes[1] in (f"move default/{it} of n1" for it in ("x to the card b", "y to the card a"))


def test_a_live_search_for_moves_measures_the_running_pods_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(movable, "_MEASURED_AT_ONCE", 2)
    monkeypatch.setattr(limits, "_held", measure := Mock(wraps=limits._held))
    cards = shares.card_node("n1", shares.card("a", 16000), shares.card("b", 16000))
    pods = [shares.running(f"{card}{n}", card, 1500) for card in "ab" for n in range(4)]
    scenario = read_scenario([cards, pods, shares.share_pod("new", shares.gpu(12000))], None)
    engine = scenario.engine(preemption="off")
    engine.decide(scenario.now)
    [task], counts = engine.tasks.values(), [measure.call_count]
    counts += (measure.call_count for _ in Adviser(engine, kinds=[FixKind.MOVE]).advising(task))
    assert max(b - a for a, b in pairwise([*counts, measure.call_count])) == 2


def test_a_drained_node_is_meant_to_stay_cordoned():
    cluster = machine("a"), on_gpus("old", 6, nodeName="a")
    assert fixes_of(cluster, drain="a") == ["add 1 node like a"]


def test_a_gang_that_partly_fits_does_not_read_as_if_nothing_were_free():
    group = "pod-group.scheduling.sigs.k8s.io"
    labels = {f"{group}/name": "g", f"{group}/min-available": "3"}
    gang = [on_gpus(f"g-{n}", 1, labels=labels) for n in range(3)]
    first = berth.plan(machine("a"), on_gpus("old", 6, nodeName="a"), gang).pods[0]
    assert first.reasons[1].message == "after 2 of its pods, the next needs 1 GPU, and none is left"
    assert first.nearest_miss.shortfalls[0].blockers == ("default/old",)


def test_a_queue_counts_cards_beside_the_shares_that_its_limit_counts():
    cards = shares.card_node("n1", shares.card("a", 16000), shares.card("b", 16000))
    pods = [shares.running(name, "a", 4000) for name in "xyz"]
    cluster = [cards, machine("whole"), *pods, on_gpus("old", 2, nodeName="whole")]
    table = run("queues", "-", given=cluster).stdout
    assert re.search(r"GPU +- +- +2\.75 +-\n +GPU shares +- +- +5 ", table), table


def test_a_card_without_a_free_slot_does_not_read_as_if_no_gpu_were_free():
    pods = [shares.running(f"old-{n}", "a", 100) for n in range(10)]
    cluster = shares.card_node("n1", shares.card("a")), pods, shares.share_pod("p", shares.gpu(100))
    [waiting] = berth.plan(cluster).pods
    assert waiting.reasons[0].message == "needs 1 GPU share, and none is free"
    assert waiting.nearest_miss.shortfalls[0].message.startswith("n1 lacks 1 GPU share")


@pytest.mark.parametrize(("nodes", "is_hinted"), [([node("a")], True), ([machine("a")], False)])
def test_a_device_plugin_is_hinted_at_only_if_none_runs(nodes, is_hinted):
    [first, *_] = berth.plan(nodes, on_gpus("p", 9)).pods[0].nearest_miss.shortfalls
    assert (first.kind, "device plugin" in first.hint) == ("add", is_hinted)


def test_if_waiting_gives_room_and_quota_no_other_step_is_joined_to_it():
    text = tree("{name: a, resources: {max: {nvidia.com/gpu: 8}}}")
    queues = manifest("v1", "ConfigMap", "yunikorn-configs", data={"queues.yaml": text})
    own = {"labels": {"queue": "root.a"}}
    pods = on_gpus("old", 8, nodeName="a", **own), on_gpus("new", 4, **own)
    cluster = machine("a"), machine("b", unschedulable=True), queues, pods
    assert fixes_of(cluster)[:2] == [
        "wait for default/old to end",
        "uncordon b, and raise the limit of queue root.a to 12 GPUs",
    ]
    assert berth.plan(cluster).pods[0].reasons[0].message.endswith("held by namespace default")


def test_amounts_that_differ_never_read_the_same():
    cluster = node("a", memory="5551245230"), pod("p", memory="5551245999")
    [reason] = berth.plan(cluster).pods[0].reasons
    assert reason.message == (
        "needs 5,421,138.67 KiB of memory, and the largest has 5,421,137.92 KiB in all"
    )


def test_past_its_budget_a_plan_gives_no_fix_and_explain_does(monkeypatch):
    monkeypatch.setattr(planning, "PLAN_BUDGET", (0, 1))
    cluster = machine("a"), on_gpus("old", 6, nodeName="a"), on_gpus("x", 7), on_gpus("y", 8)
    x, y = (each.nearest_miss for each in berth.plan(cluster).pods)
    assert (x.tried, y.tried, [each.fix for each in y.shortfalls]) == (True, False, [""])
    assert berth.explain(cluster, pod="y").pods[0].nearest_miss.shortfalls[0].fix


@pytest.mark.skipif(not TASKS.exists(), reason="../shared is absent")
@pytest.mark.parametrize(
    ("file", "queues", "message", "fixes"),
    [
        (
            "gang-quota-fix.yaml",
            "gang-quota-8.yaml",
            "queue root.vision lacks 4 GPUs",
            ["wait for vision/old to end", "raise the limit of queue root.vision to 12 GPUs"],
        ),
        (
            "gang-no-fix.json",
            None,
            "n1 lacks 1 GPU, held by default/holder",
            ["wait for default/h", "add 1 node like n0", "ask for at most 7 GPUs"],
        ),
        (
            "quota-above-parent.json",
            None,
            "queue root.o.a lacks 1 GPU",
            [
                "wait",
                "raise the limit of queue root.o.a to 9 GPUs, and the limit of queue root.o to 9",
            ],
        ),
        (
            "quota-hides-impossible.json",
            None,
            "no node has 8 GPUs",
            ["add 1 node like n0, but", "ask for at most 3 GPUs"],
        ),
        (
            "hami-too-few-cards.json",
            None,
            "n lacks 1 NVIDIA card",
            ["add", "ask for at most 1 GPU"],
        ),
        ("no-capacity-reported.json", None, "its driver reports no capacity", [""]),
    ],
)
def test_recorded_tasks(file, queues, message, fixes):
    plan = berth.plan(TASKS / file, queues=queues and TASKS / queues)
    shortfalls = plan.pods[0].nearest_miss.shortfalls
    assert message in shortfalls[0].message
    assert [each.fix[: len(start)] for each, start in zip(shortfalls, fixes, strict=True)] == fixes
