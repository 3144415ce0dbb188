"""What becomes of allocations when cards, nodes and other pods change around them."""

import json

from msgspec.structs import replace

from berth.engine.messages import NodeGone, PodGone, Withdrawn
from berth.formats.files.manifests import load
from tests.support import objects
from tests.support.manifests import pod_of
from tests.support.shares import GPU, ShareBench, card, card_node, gpu, running, share_pod

NODE = card_node("n1", card("a"), card("b"))


def node_of(written):
    return load([written]).nodes[0]


def test_a_promise_moves_when_another_schedulers_pod_takes_its_card():
    bench = ShareBench(NODE, share_pod("p", gpu(9000)))
    assert bench.cards("p") == ["a"]
    bench.settle(pod_of(running("intruder", "a", 9000)))
    assert bench.cards("p") == ["b"]


def test_a_promise_moves_off_a_card_that_fails():
    bench = ShareBench(NODE, share_pod("p", gpu(9000)))
    bench.settle(node_of(card_node("n1", card("a", health=False), card("b"))))
    assert bench.cards("p") == ["b"]


def test_a_promise_without_cores_stands_although_a_later_pod_took_them_all():
    pods = share_pod("none", gpu(1)), share_pod("half", gpu(1, 50)), share_pod("rest", gpu(1, 50))
    bench = ShareBench(card_node("n1", card("a")), *pods)
    decisions = bench.settle(pod_of(objects.pod("unrelated", nodeName="n1")))
    assert (len(bench.placed), [each for each in decisions if type(each) is Withdrawn]) == (3, [])


def test_usage_counts_again_when_its_card_or_its_node_comes_back():
    one_card = card_node("n1", card("a"))
    bench = ShareBench(one_card, running("old", "a", 9000), share_pod("p", gpu(9000)))
    assert bench.place(node_of(card_node("n1", card("z", 1))), node_of(one_card)) == {}
    assert bench.place(NodeGone("n1"), node_of(one_card)) == {}
    assert bench.place(PodGone(bench.pods["old"].uid)) == {"p": "n1"}


def test_whole_card_pods_keep_their_cards_when_hami_comes_to_their_node():
    plain = objects.node("n1", resources={GPU: "2"})
    bench = ShareBench(plain, share_pod("old", gpu(), on="n1"), share_pod("promised", gpu()))
    assert bench.place(node_of(NODE), pod_of(share_pod("p", gpu(1), priority=-1))) == {
        "promised": "n1"
    }
    assert (bench.cards("old"), bench.cards("promised")) == (["a"], ["b"])


def test_a_pod_that_is_bound_without_a_record_keeps_what_it_was_assumed():
    bench = ShareBench(NODE, running("old", "a", 8000), share_pod("p", gpu(9000)))
    bench.settle(PodGone(bench.pods["old"].uid), replace(bench.pods["p"], node="n1"))
    assert bench.cards("p") == ["b"]


def test_an_init_container_gives_its_room_to_a_waiting_pod():
    def old(phase):
        return share_pod("old", gpu(1000), init=[gpu(15000)], on="n1", status={"phase": phase})

    bench = ShareBench(card_node("n1", card("a")), old("Pending"), share_pod("p", gpu(9000)))
    assert (bench.placed, bench.place(pod_of(old("Running")))) == ({}, {"p": "n1"})


def test_members_that_come_later_take_over_the_places_held_for_them():
    groups = json.dumps([{"name": "all", "minMember": 4, "minResource": gpu(8000)}])
    gang = {"yunikorn.apache.org/task-groups": groups, "yunikorn.apache.org/task-group-name": "all"}
    first, *later = (
        share_pod(name, gpu(8000), annotations=gang, labels={"applicationId": "job"})
        for name in "abcd"
    )
    bench = ShareBench(NODE, first)
    assert bench.place(pod_of(share_pod("other", gpu(1)))) == {}
    assert bench.place(*map(pod_of, later)) == dict.fromkeys("bcd", "n1")
