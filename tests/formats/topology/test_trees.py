"""Topologies and HyperNodes, from files to the engine's trees."""

import pytest
import yaml

import berth
from berth.model.topology import HYPER_NODES
from berth.offline.scenario import read_scenario
from tests.support.objects import node, pod
from tests.support.topologies import (
    BLOCK,
    HOST,
    KAI_VERSION,
    RACK,
    hyper_node,
    hyper_nodes,
    racks,
    topology,
)

NODES = racks(b1r1=2, b1r2=1, b2r1=1)
NAMED = "Node", {"exactMatch": {"name": "b1-r1-0"}}


def domains(*objects):
    """Of the first tree: its name, and the domains of each level."""
    tree = read_scenario([objects], None).engine().cluster.network.trees[0]
    return tree.name, [sorted(filter(None, level.domains.values)) for level in tree.levels]


@pytest.mark.parametrize(
    "version", [*(f"kueue.x-k8s.io/v1{it}" for it in ("alpha1", "beta1", "beta2")), KAI_VERSION]
)
def test_a_topology_makes_a_domain_of_each_path(version):
    unracked = node("odd", labels={BLOCK: "b3", HOST: "odd"})
    found = domains(*NODES, unracked, topology(version=version))
    assert found == ("default", [["b1", "b2"], ["b1/r1", "b1/r2", "b2/r1"]])


def test_hyper_nodes_form_tiers():
    found = domains(*NODES, *hyper_nodes(NODES))
    assert found == (HYPER_NODES, [["b1", "b2"], ["b1-r1", "b1-r2", "b2-r1"]])


def test_an_empty_label_match_selects_nothing():
    some = hyper_node("some", 1, ("Node", {"labelMatch": {"matchLabels": {BLOCK: "b2"}}}))
    none = hyper_node("none", 1, ("Node", {"labelMatch": {}}))
    assert domains(*NODES, none, some) == (HYPER_NODES, [["some"]])


def test_only_a_name_selects_a_hyper_node():
    parent = hyper_node("top", 2, ("HyperNode", {"regexMatch": {"pattern": ".*"}}))
    objects = *NODES, hyper_node("leaf", 1, NAMED), parent
    assert domains(*objects) == (HYPER_NODES, [["leaf"], ["leaf"]])
    [warning] = berth.plan(objects).warnings
    assert "only exactMatch can select a HyperNode" in warning


def aliased(*aliases):
    levels = ({"nodeLabel": k, "alias": v} for k, v in zip((BLOCK, RACK), aliases, strict=True))
    return topology(*levels, version=KAI_VERSION)


@pytest.mark.parametrize(
    ("written", "at", "cause"),
    [
        (topology(*(f"l{n}" for n in range(17))), "levels", "1 to 16 levels, and has 17"),
        (topology(BLOCK, "a b"), "a b", "no valid label name"),
        (topology(RACK, BLOCK, RACK), RACK, "listed twice"),
        (topology(HOST, RACK), HOST, "can only be the last level"),
        (aliased("x", "x"), "alias", 'the alias "x" names a level already'),
        (aliased("x", BLOCK), "alias", "names a level already"),
        (topology({"nodeLabel": ["x"]}), "nodeLabel", "this Topology is left out"),
        (hyper_node("h", -1, NAMED), "tier", "its tier is negative"),
        (hyper_node("h", "one", NAMED), "tier", "this HyperNode is left out"),
        (hyper_node("h", 1), "members", "it has no members"),
        (hyper_node("h", 1, ("Pod", NAMED[1])), "selector", "must be Node or HyperNode"),
        (hyper_node("h", 1, ("Node", {})), "selector", "exactly one of"),
        (hyper_node("h", 1, ("Node", {"regexMatch": {"pattern": "("}})), "selector", "not compile"),
    ],
)
def test_a_bad_object_is_named_with_its_line_and_stops_nothing(tmp_path, written, at, cause):
    (file := tmp_path / "network.yaml").write_text(yaml.safe_dump(written))
    plan = berth.plan(file, NODES, pod("p"))
    [warning] = plan.warnings
    assert warning.startswith(f"{file}:")
    assert cause in warning
    assert at in file.read_text().splitlines()[int(warning.split(":")[1]) - 1]
    assert [each.state for each in plan.pods] == ["placed"]
