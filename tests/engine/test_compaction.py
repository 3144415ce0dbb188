import pytest

from berth.engine.queries.compaction import proposals
from berth.model.gangs import Budget
from berth.model.pod import Owner
from berth.model.selectors import EVERYTHING, Selector
from tests.support.model import node, pod
from tests.support.queues import World, group, members


def proposed(*things):
    engine = World(*things).run().engine
    before = dict(engine.cache.assignments)
    found = proposals(engine, engine.tasks.values())
    assert engine.cache.assignments == before
    engine.check()
    return [
        ({p.pod.name: p.node for p in it.places}, {old.name: new.node for old, new in it.moves})
        for it, _ in found
    ]


def scattered(**fields):
    """Two moves would clear a, and one would clear b."""
    pods = pod("a1", 1, on="a"), pod("a2", 1, on="a"), pod("b1", 3, on="b", **fields)
    return node("a"), node("b"), *pods, pod("big", 8)


def test_the_fewest_moves_are_proposed():
    assert proposed(*scattered()) == [({"big": "b"}, {"b1": "a"})]


@pytest.mark.parametrize(
    "fields",
    [
        {"owner": Owner("DaemonSet", "agent")},
        {"spared": True},
        {"unmodelled": ("a volume",)},
        {"labels": {"app": "db"}},
    ],
)
def test_a_pod_that_must_stay_stays(fields):
    budget = Budget("default", "db", Selector.of({"app": "db"}), 0)
    assert proposed(budget, *scattered(**fields)) == [({"big": "a"}, {"a1": "b", "a2": "b"})]


@pytest.mark.parametrize("allowed", [0, 1, 2])
def test_all_proposals_together_keep_a_budget(allowed):
    pods = [pod(f"{name}1", 2, on=name) for name in "abc"]
    budget = Budget("default", "all", EVERYTHING, allowed)
    assert len(proposed(*map(node, "abc"), *pods, budget, pod("x", 8), pod("y", 8))) == allowed


def test_nothing_is_proposed_if_a_moved_pod_would_have_no_room():
    assert not proposed(*map(node, "ab"), pod("p", 5, on="a"), pod("q", 5, on="b"), pod("big", 6))


def test_a_smaller_pod_is_moved_if_the_larger_fits_nowhere():
    pods = pod("large", 4, on="a"), pod("small", 2, on="a"), pod("other", 5, on="b")
    assert proposed(*map(node, "ab"), *pods, pod("new", 4)) == [({"new": "a"}, {"small": "b"})]


def test_room_is_made_for_a_whole_gang():
    pods = [pod(f"{name}1", 2, on=name) for name in "abc"]
    [(places, moves)] = proposed(*map(node, "abc"), *pods, group("g", 2), *members("g", 2, cpu=8))
    assert len(moves) == len(set(places.values())) == 2
    assert set(moves.values()).isdisjoint(places.values())
