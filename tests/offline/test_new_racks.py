"""Where in the network `--add-nodes` puts its copies."""

from collections import Counter

import pytest

import berth
from berth.offline.scenario import Given, scenario_of
from tests.support.topologies import RACK, hyper_nodes, indexed_job, kueue, racks, topology

ZONE, GKE = "topology.kubernetes.io/zone", "cloud.google.com/gce-topology-"
NODES = racks(b1r1=2, b1r2=2, b2r1=3, labels={ZONE: "z"})
LIKE = "b1-r1-0"


def copies(*objects, count=5):
    """For each level of the first tree, how many copies each domain has; and the last copy."""
    given = Given.read([objects], None, None)
    given.add_nodes, given.like = count, LIKE
    scenario = scenario_of(given)
    cluster = scenario.engine().cluster
    columns = [cluster.table.columns[name] for name in scenario.added_nodes]
    levels = cluster.network.trees[0].switches
    return [dict(Counter(map(it.domains.value, columns))) for it in levels], scenario.nodes[-1]


def test_copies_fill_new_racks_and_blocks_of_the_models_sizes_in_its_zone():
    (blocks, racks_), last = copies(*NODES, topology())
    assert blocks == {"b1-new-1": 4, "b1-new-2": 1}
    assert racks_ == {"b1-new-1/r1-new-1": 2, "b1-new-1/r1-new-2": 2, "b1-new-2/r1-new-3": 1}
    assert last.labels[ZONE] == "z"


def test_so_they_do_under_well_known_labels():
    nodes = racks(b1r1=2, b1r2=2, b2r1=3)
    for labels in (each["metadata"]["labels"] for each in nodes):
        labels[GKE + "block"], labels[GKE + "subblock"], _ = labels["kubernetes.io/hostname"].split(
            "-"
        )
    assert [sorted(level.values()) for level in copies(*nodes)[0]] == [[1, 4], [1, 2, 2]]


def test_and_under_hyper_nodes_whose_patterns_would_match_them():
    (blocks, leaves), _ = copies(*NODES, *hyper_nodes(NODES))
    assert blocks == {"b1-new-1": 4, "b1-new-2": 1}
    assert leaves == {"b1-r1-new-1": 2, "b1-r1-new-2": 2, "b1-r1-new-3": 1}


@pytest.mark.parametrize("tree", [lambda nodes: [topology()], hyper_nodes])
def test_the_only_block_gets_the_new_racks(tree):
    (blocks, racks_), _ = copies(*NODES[:4], *tree(NODES[:4]))
    assert (blocks, sorted(racks_.values())) == ({"b1": 5}, [1, 2, 2])


def test_copies_make_no_rack_larger_than_it_can_be():
    job = indexed_job(4, kueue(required=RACK))
    assert not berth.plan(NODES, topology(), job, add_nodes=8, like=LIKE).complete
