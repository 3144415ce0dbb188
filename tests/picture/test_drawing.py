"""What a picture says of cards and stranded capacity, and how much a journal keeps."""

import pytest
from msgspec.structs import replace

from berth.engine import messages
from berth.engine.core import Engine
from berth.model.cpus import StaleAgent
from berth.model.demand import Demand
from berth.model.frozen import FrozenMap
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.refusal import Refusal
from berth.model.steps import finish
from berth.offline.scenario import read_scenario
from berth.picture import journal
from berth.picture.drawing import Drawing
from berth.picture.journal import Journal
from berth.picture.values import Picture
from tests.support import claims, machines, shares
from tests.support.cores import TWO_SOCKETS
from tests.support.objects import node, pod

GPU = "nvidia.com/gpu"
POD = Pod("p", "p", Demand(FrozenMap({"cpu": 1000})))


def drawing_of(*objects):
    engine = read_scenario(objects, None).engine()
    return Drawing(engine, Journal(engine), Picture("plan"))


def cards_of(*objects):
    """Each card's holders with their parts, and why its rest is stranded."""
    picture = finish(drawing_of(*objects).draw())
    return [
        (
            [(None if at is None else picture.pods[at].name, part) for at, part in c.parts],
            c.stranded,
        )
        for each in picture.nodes
        for bank in each.banks
        for c in bank.cards
    ]


@pytest.mark.parametrize(
    ("hog", "stranded"),
    [
        ({}, ""),
        ({"cpu": "4"}, ""),
        ({"cpu": "4001m"}, "too little CPU is left for any pod that asks for cards"),
        ({"memory": "32Gi"}, "too little memory is left for any pod that asks for cards"),
    ],
)
def test_a_free_card_is_stranded_by_what_its_node_lacks(hog, stranded):
    trainer = pod("trainer", cpu="2", resources={GPU: "1"}, nodeName="n")
    taken, free = cards_of(node("n", resources={GPU: "2"}), trainer, pod("h", nodeName="n", **hog))
    assert (taken[0], free) == ([("trainer", 1)], ([], stranded))


@pytest.mark.parametrize(
    ("rules", "taints"),
    [({"nodeSelector": {"pool": "a"}}, []), ({}, [{"key": "kept", "effect": "NoSchedule"}])],
)
def test_a_card_is_stranded_on_a_node_that_no_pod_may_use(rules, taints):
    _, (_, why) = cards_of(
        node("a", resources={GPU: "1"}, labels={"pool": "a"}),
        node("b", resources={GPU: "1"}, taints=taints),
        pod("trainer", resources={GPU: "1"}, nodeName="a", **rules),
    )
    assert why.startswith("taints or selectors")


def test_a_pod_that_has_ended_makes_no_card_usable():
    trainer = pod("trainer", cpu="2", resources={GPU: "1"}, nodeName="n")
    tiny = pod("tiny", cpu="10m", resources={GPU: "1"}, nodeName="n")
    drawing = drawing_of(
        node("n", resources={GPU: "2"}), trainer, tiny, pod("h", cpu="5", nodeName="n")
    )
    [uid] = (
        uid for uid, held in drawing.engine.cache.assignments.items() if held.pod.name == "tiny"
    )
    drawing.journal.handle(messages.PodGone(uid), 1)
    assert finish(drawing.draw()).nodes[0].banks[0].cards[1].stranded.startswith("too little CPU")


@pytest.mark.parametrize(("wanted", "stranded"), [(4000, ""), (4001, "no share is that small")])
def test_the_rest_of_a_shared_card_is_stranded_if_no_share_fits_it(wanted, stranded):
    machine = shares.card_node("n1", shares.card("a"), shares.card("b", health=False))
    waiting = shares.share_pod("next", shares.gpu(wanted))
    assert cards_of(machine, shares.running("p", "a", 12_000), waiting) == [
        ([("p", 0.75)], stranded),
        ([], "the card is unhealthy"),
    ]


def test_partitions_are_parts_of_their_parent_and_a_claim_needs_no_pod():
    halves = [claims.partition(name, "gpu-0", memory="20Gi") for name in ("left", "right")]
    parent = claims.counter_set("gpu-0", memory="40Gi")
    tainted = claims.device("sick", taints=[{"key": "ecc", "effect": "NoSchedule"}])
    published = claims.resource_slice([*halves, tainted], sharedCounters=[parent])
    assert cards_of(claims.machine(), published, claims.held("c", "left")) == [
        ([(None, 0.5)], ""),
        ([], "the device is tainted"),
    ]


def test_a_stale_agent_is_noted_on_its_node_and_in_the_advice():
    static = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
    whole = pod("p", cpu="2", memory="1Gi", resources={"cpu": "2", "memory": "1Gi"})
    drawing = drawing_of(machines.node("n", TWO_SOCKETS, static), whole)
    drawing.engine.handle(messages.ObjectSeen(StaleAgent("n")), 0)
    assert finish(drawing.draw()).nodes[0].notes == (
        "scheduled by quantity, as the agent is stale",
    )
    [advice] = finish(drawing.job_details(("default", "Pod/p"))).advice
    assert [note.code for note in advice.notes] == ["StaleAgent"]


def test_a_picture_is_of_one_moment_though_everything_goes_between_its_steps():
    pods = [pod(f"p{n}", resources={GPU: "1"}, nodeName=f"n{n % 3}") for n in range(300)]
    drawing = drawing_of(*(node(f"n{n}", resources={GPU: "100"}) for n in range(3)), *pods)
    engine, steps = drawing.engine, drawing.draw()
    next(steps)
    for event in (*map(messages.PodGone, engine.cache.assignments), messages.NodeGone("n1")):
        drawing.journal.handle(event, 1)
    picture = finish(steps)
    assert [each.state for each in picture.pods] == ["running"] * 300
    assert [len(each.banks[0].cards[0].parts) for each in picture.nodes] == [100] * 3
    engine.check()


def test_a_journal_keeps_a_story_s_start_and_end_and_only_the_pods_that_ended_last():
    notes = Journal(Engine())
    notes.handle(messages.NodeSeen(Node("n", FrozenMap({"cpu": 1000}))), 0)
    notes.handle(messages.PodSeen(POD), 0)
    for attempt in range(50):
        notes.decide(now := 100.0 * attempt)
        notes.handle(messages.BindStarting("p"), now)
        notes.handle(messages.BindFailed("p", Refusal("BindFailed", str(attempt))), now)
    story = notes.stories["p"]
    assert len(story) == journal.MOST_NOTES
    assert [note.kind for note in story[:5]] == [
        "arrived",
        "placed",
        "bind failed",
        "waits",
        "skipped",
    ]
    assert story[-2].text == "49"

    notes.handle(messages.PodGone("p"), now)
    for uid in map(str, range(journal.MOST_ENDED + 5)):
        notes.handle(messages.PodSeen(replace(POD, uid=uid)), now)
        notes.handle(messages.PodGone(uid), now)
    assert list(notes.stories) == list(notes.ended) == list(map(str, range(5, int(uid) + 1)))
