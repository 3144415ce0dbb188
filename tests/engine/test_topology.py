"""Gangs on a network of blocks and racks."""

import random
from itertools import product

import numpy as np
import pytest
from msgspec.structs import replace

from berth.engine.messages import PodGone
from berth.engine.placement.spans import Spans
from berth.engine.queries.estimates import reserved_start
from berth.engine.queries.headroom import headroom
from berth.model.demand import NodeAffinity, NodeTerm
from berth.model.gangs import Gang, Role
from berth.model.patterns import Pattern
from berth.model.selectors import Selector
from berth.model.topology import (
    CLIQUE,
    HYPER_NODES,
    HyperNode,
    MemberSelector,
    Topology,
    TopologyConstraint,
    level_word,
)
from tests.support import trees
from tests.support.model import node, pod
from tests.support.queues import World, group
from tests.support.trees import HOST, member, with_gpus, within

NET = Topology("Kueue", "net", ("block", "rack", HOST))
BLOCK, RACK = within("block"), within("rack")


def machines(shape="ab xy 1234"):
    """Named by block, rack and number. Each block has racks of the same names."""
    names = product(*shape.split())
    return [with_gpus(node("".join(it), 64, block=it[0], rack=it[1]), 8) for it in names]


def busy(names, gpus=8, **fields):
    return [with_gpus(pod(f"on-{it}", on=it, **fields), gpus) for it in names.split()]


def gang(size, *constraints, gpus=8, minimum=None, **fields):
    members = (member(rank, gpus, *constraints, **fields) for rank in reversed(range(size)))
    return [group(fields.get("gang", "g"), minimum or size), *members]


def sliced(size, each, *constraints, **fields):
    slices = (within("rack", f"slice {rank // each}") for rank in range(size))
    members = (member(rank, 8, *constraints, it, **fields) for rank, it in enumerate(slices))
    return [group("g", size), *members]


def places(world, prefix="g-"):
    pods = sorted((it for it in world.pods.values() if it.name.startswith(prefix)), key=by_rank)
    return " ".join(each.node for each in pods)


def by_rank(each):
    return each.membership.role, each.membership.rank


@pytest.mark.parametrize("first", range(0, 200, 100))
def test_small_trees_match_brute_force(first):
    assert {it: found for it in range(first, first + 100) if (found := [*trees.faults(it)])} == {}


def test_spans_are_the_fewest_of_any_set_of_nodes():
    for seed in range(300):
        chance = random.Random(seed)
        paths = [tuple(chance.randrange(n) for n in (2, 2, 3)) for _ in range(10)]
        numbers = [sorted({path[:n] for path in paths}) for n in (1, 2, 3)]
        levels = [np.array([it.index(p[: len(it[0])]) for p in paths]) for it in numbers]
        room = np.array([chance.choice([1, 1, 2, 3, 5]) for _ in paths])
        wanted = chance.randint(1, room.sum())

        def spans(nodes, levels=levels):
            return [*(len({level[it] for it in nodes}) for level in levels), len(nodes)]

        sets = ([at for at in range(10) if bits >> at & 1] for bits in range(1024))
        layout = dict(Spans(room, levels, {}).fewest(wanted))
        assert sum(layout.values()) == wanted
        assert all(0 < count <= room[at] for at, count in layout.items())
        assert spans(layout) == min(spans(it) for it in sets if room[it].sum() >= wanted), seed


class TestUnasked:
    def test_a_gang_takes_the_tightest_rack_and_spares_the_whole_ones(self):
        world = World(NET, *machines(), *busy("by1 ay1 ay2 ay3")).run(*gang(3))
        assert places(world) == "by2 by3 by4"

    def test_fewer_blocks_come_before_fewer_racks(self):
        taken = busy("ax1 ay1 az1 by1 by2 by3 by4 bz1 bz2 bz3 bz4 cy1 cy2 cy3 cy4 cz1 cz2 cz3 cz4")
        world = World(NET, *machines("abc xyz 1234"), *taken).run(*gang(8))
        assert places(world) == "ax2 ax3 ax4 ay2 ay3 ay4 az2 az3"

    def test_well_known_labels_need_no_object(self):
        nodes = [with_gpus(node(f"n{n}", **{CLIQUE: f"uuid.{n % 3}"}), 8) for n in range(8)]
        assert places(World(*nodes).run(*gang(2))) == "n2 n5"

    def test_it_spans_blocks_rather_than_wait(self):
        assert places(World(NET, *machines("ab x 1")).run(*gang(2))) == "ax1 bx1"

    def test_a_gang_without_accelerators_goes_by_the_policy(self):
        world = World(NET, *machines("ab x 1")).run(*gang(2, gpus=0))
        assert set(places(world).split()) == {"ax1", "bx1"}

    def test_the_nodes_that_a_pod_prefers_come_first(self):
        likes_b = NodeAffinity(preferred=((1, NodeTerm(Selector.of({"block": "b"}))),))
        world = World(NET, *machines(), *busy("ax1 ax2")).run(*gang(2, node_affinity=likes_b))
        assert places(world) == "bx1 bx2"

    def test_a_small_job_fills_a_broken_rack(self):
        world = World(NET, *machines(), *busy("by2")).run(with_gpus(pod("small"), 8))
        assert world.running["small"] == "by1"

    def test_a_broken_rack_comes_before_a_whole_one_that_is_smaller(self):
        nodes = *machines("a x 1"), *machines("a y 12"), *machines("a z 1234")
        world = World(NET, *nodes, *busy("az1")).run(with_gpus(pod("small"), 8))
        assert world.running["small"] == "az2"
        assert World(NET, *nodes[1:]).run(with_gpus(pod("small"), 8)).running["small"] == "ay1"

    def test_a_master_goes_first_and_a_launcher_beside_them(self):
        workers = [member(rank, 8, role="worker") for rank in range(3)]
        others = member(0, 8, role="master", cpu=2), member(0, 0, role="launcher")
        world = World(NET, *machines(), *busy("ax1 ay1 bx1")).run(group("g", 5), *workers, *others)
        assert places(world, "g-master") + " " + places(world, "g-worker") == "by1 by2 by3 by4"
        assert places(world, "g-launcher").startswith("by")

    def test_an_elastic_gang_starts_where_all_its_members_fit(self):
        world = World(NET, *machines(), *busy("ax1 ax2 ay1 bx1")).run(*gang(4, minimum=2))
        assert places(world) == "by1 by2 by3 by4"

    def test_members_beyond_the_minimum_keep_their_order(self):
        _, *members = gang(6)
        shuffled = (replace(it, position=it.membership.rank * 5 % 7) for it in members)
        world = World(NET, *machines()).run(group("g", 1), *shuffled)
        assert places(world) == "ax1 ax2 ax3 ax4 ay1 ay2"

    def test_members_that_come_late_take_their_ranks_placeholders(self):
        declared = Gang("default", "g", 6, (Role("", 6, member(0, 8).demand),), "Soft")
        world = World(NET, *machines())
        for each in (member(rank, 8) for rank in (5, 0, 4, 2, 1, 3)):
            world.run(replace(each, membership=replace(each.membership, declared=declared)))
        assert [it[:2] for it in places(world).split()] == ["ax"] * 4 + ["ay"] * 2

    def test_a_replacement_returns_to_its_gangs_rack(self):
        world = World(NET, *machines(), *busy("by4 ax1 ax2 ax3"), *busy("ay1", 4))
        world.run(*gang(3, gpus=4))
        lost = world.running["g-2"]
        world.run(PodGone("g-2"), with_gpus(pod("rival", on=lost), 8)).run(seconds=61)
        world.run(member(2, 4))
        assert len({it[:2] for it in places(world).split()}) == 1


class TestRequired:
    def test_a_rack_name_that_two_blocks_share_is_two_racks(self):
        world = World(NET, *machines("ab x 1")).run(*gang(2, RACK))
        assert (places(world), world.why("g-0")[:2]) == ("", ["GangDoesNotFit", "GangTopology"])
        assert places(world.run(*gang(2, TopologyConstraint("rack", True)))) == "ax1 bx1"

    def test_it_starts_when_its_topology_appears(self):
        world = World(*machines()).run(*gang(2, RACK))
        assert 'the Topology "net", which does not exist' in str(world.told["g-0"][-1])
        assert places(world.run(NET)) == "ax1 ax2"

    def test_pods_that_may_start_singly_give_only_their_own_reason(self):
        assert World(*machines()).run(*gang(2, RACK, minimum=1)).why("g-0") == ["GangTopology"]
        full = World(NET, *machines("a x 1"), *busy("ax1")).run(*gang(1, RACK))
        assert full.why("g-0") == ["OutOfnvidia.com/gpu"]

    def test_a_lost_member_of_a_slice_waits_for_that_slices_rack(self):
        world = World(NET, *machines("a xyz 12")).run(*sliced(4, 2))
        assert places(world) == "ax1 ax2 ay1 ay2"
        world.run(PodGone("g-3"), *busy("ay2")).run(sliced(4, 2)[-1])
        assert places(world) == "ax1 ax2 ay1"
        assert places(world.run(PodGone("on-ay2"))) == "ax1 ax2 ay1 ay2"

    def test_slices_wake_when_one_node_completes_one(self):
        world = World(NET, *machines("a xyz 123"), *busy("ay1 az1")).run(*sliced(6, 3))
        assert places(world) == ""
        assert places(world.run(PodGone("on-az1"))) == "ax1 ax2 ax3 az1 az2 az3"

    def test_further_groups_of_a_running_gang_start_whole_or_not_at_all(self):
        world = World(NET, *machines("a wxy 12"), *busy("aw1 ay1"))
        world.run(group("g", 2), *sliced(4, 2)[1:])
        assert places(world) == "ax1 ax2"
        assert places(world.run(PodGone("on-ay1"))) == "ax1 ax2 ay1 ay2"

    def test_the_first_slice_takes_a_block_with_room_for_the_next(self):
        world = World(NET, *machines("ab xy 12"), *busy("ay1 ay2"))
        assert places(world.run(group("g", 1), *sliced(4, 2, BLOCK)[1:])) == "bx1 bx2 by1 by2"

    def test_two_halves_of_slices_are_no_minimum(self):
        world = World(NET, *machines("a xy 12")).run(group("g", 4), *sliced(8, 4)[1:])
        assert places(world) == ""

    @pytest.mark.parametrize(
        ("tier", "size", "nodes"),
        [("1", 2, "az1 az2"), ("leaf", 3, ""), ("2", 3, "ax1 ax2 ay1"), ("2", 5, ""), ("3", 5, 5)],
    )
    def test_hyper_nodes(self, tier, size, nodes):
        leaves = [
            HyperNode("ax", 1, "leaf", MemberSelector(("ax1", "ax2"))),
            HyperNode("ay", 1, "leaf", MemberSelector(patterns=(Pattern("^ay"),))),
            HyperNode("b", 1, "leaf", MemberSelector(labels=(Selector.of({"rack": "z"}),))),
            HyperNode("a", 2, children=MemberSelector(patterns=(Pattern("^a"),))),
        ]
        world = World(*leaves, *machines("a xyz 12"))
        world.run(*gang(size, TopologyConstraint(tier, True, tree=HYPER_NODES)))
        assert places(world) == nodes or len(places(world).split()) == nodes


class TestPreemption:
    def test_victims_free_one_rack_where_that_costs_no_more(self):
        names = [each.name for each in machines("ab xy 12")]
        running = [
            replace(each, created=at % 2 * 10 + at) for at, each in enumerate(busy(" ".join(names)))
        ]
        world = World(NET, *machines("ab xy 12"), *running).run(*gang(2, priority=9))
        assert len({name[:5] for name in world.evicted}) == 1
        assert len(places(world.victims_leave()).split()) == 2

    def test_a_topology_that_is_not_required_costs_no_victim(self):
        world = World(NET, *machines("ab x 12"), *busy("ax1 bx1"))
        world.run(*gang(2, within("rack", required=False), priority=9))
        assert (places(world), world.evicted) == ("ax2 bx2", [])

    def test_slices_take_the_racks_that_lack_least(self):
        world = World(NET, *machines("ab xyz 123"), *busy("ax1 ax2 ay1 ay2 az1 bx1 by1 bz1 bz2"))
        world.run(*sliced(6, 3, BLOCK, priority=9))
        assert sorted(world.evicted) == ["on-bx1", "on-by1"]


class TestAnswers:
    def test_a_hold_is_in_the_rack_that_is_free_soonest(self):
        running = [*busy("ax1", time_limit=900, started=1000.0)]
        running += busy("ay1 ay2", time_limit=60, started=1000.0)
        world = World(NET, *machines("a xy 12"), *running).run(*gang(2, RACK))
        assert reserved_start(world.engine, world.engine.tasks["g-0"]).start == 1060

    @pytest.mark.parametrize(
        ("members", "copies"),
        [
            (gang(3, RACK)[1:], 3),
            (gang(3, BLOCK)[1:], 4),
            (sliced(6, 3, BLOCK)[1:], 1),
            ([*gang(2, RACK)[1:], member(0, 4, RACK, role="leader")], 3),
        ],
    )
    def test_headroom_counts_whole_gangs_in_each_domain(self, members, copies):
        world = World(NET, *machines(), *busy("ax1 ax2"))
        assert headroom(world.engine, members) == (copies, True)

    @pytest.mark.parametrize(
        ("things", "message"),
        [
            (
                gang(8, BLOCK),
                "needs 8 nodes in one block; the roomiest, b, has 6; 2 jobs hold the rest:"
                " default/on-bx1, default/on-by1",
            ),
            (gang(5, RACK), "needs 5 nodes in one rack; the largest, a/x, has 4 when empty"),
            (
                gang(7, RACK, gpus=4),
                "needs room for 7 pods in one rack; the roomiest, a/y, has 6; 1 job holds the rest:"
                " default/on-ay1",
            ),
            (sliced(8, 4), "needs 2 slices, each with 4 nodes in one rack; there is room for 0"),
            (
                sliced(6, 2, BLOCK),
                "needs 3 slices in one block, each with 2 nodes in one rack; there is room for 2",
            ),
        ],
    )
    def test_it_says_which_domain_is_nearest_and_who_holds_the_rest(self, things, message):
        world = World(NET, *machines(), *busy("ax1 ax2 ay1 bx1 by1")).run(*things)
        shortfall = world.advice("g-0").nearest.shortfalls[-1]
        assert shortfall.message == f"the gang {message}"
        assert world.told["g-0"][1].refusal.message == message.partition(":")[0]


@pytest.mark.parametrize(
    ("key", "word"),
    [
        ("cloud.google.com/gce-topology-subblock", "subblock"),
        ("topology.k8s.aws/network-node-layer-3", "layer-3 domain"),
        ("oci.oraclecloud.com/host.network_block_id", "block"),
        (CLIQUE, "clique"),
        (HOST, "node"),
        ("2", "tier-2 HyperNode"),
    ],
)
def test_a_level_has_a_short_word(key, word):
    assert level_word(key) == word
