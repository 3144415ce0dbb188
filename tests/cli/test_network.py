"""The tree of domains in the terminal: `topology --network`, and what `plan` and `explain` add."""

import json

from tests.support.command import run
from tests.support.objects import node, pod
from tests.support.racks import GPU, LEVEL, cluster, training

REQUIRED = {"kueue.x-k8s.io/podset-required-topology": f"{LEVEL}block"}


def output(*arguments, given):
    result = run(*arguments, "-", given=given)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_tree_has_each_domains_free_room():
    assert output("topology", "--network", given=[*cluster()]).splitlines() == [
        "node labels: block > subblock > node",
        "DOMAIN  LEVEL     NODES  IDLE  CARDS  FREE  IN USE",
        "b1      block         4     3     32    28  ##..................",
        "  r1    subblock      2     1     16    12  #####...............",
        "  r2    subblock      2     2     16    16  ....................",
        "b2      block         4     4     32    32  ....................",
        "  r1    subblock      2     2     16    16  ....................",
        "  r2    subblock      2     2     16    16  ....................",
        "",
        "In no domain, for want of a label: login",
    ]


def test_racks_stay_within_blocks_when_many_blocks_share_their_names():
    labels = [{f"{LEVEL}block": b, f"{LEVEL}subblock": r} for b in "abc" for r in "xy"]
    nodes = [node("".join(it.values()), resources={GPU: "8"}, labels=it) for it in labels]
    assert output("topology", "--network", given=nodes).startswith("node labels: block > subblock")
    plan = json.loads(output("plan", "-o", "json", given=[*nodes, training(2)]))
    assert [pod["node"] for pod in plan["pods"]] == ["ax", "ay"]


def test_a_required_rack_is_a_whole_path_without_the_topology_too():
    job = training(3, **{"kueue.x-k8s.io/podset-required-topology": f"{LEVEL}subblock"})
    told = " ".join(output("plan", given=[*cluster(), job]).split())
    assert "needs 3 nodes in one subblock; the largest, b1/r1, has 2 when empty" in told


def test_a_level_that_no_node_has_is_called_so():
    job = training(2, **{"kueue.x-k8s.io/podset-required-topology": "rack"})
    told = " ".join(output("plan", given=[*cluster(), job]).split())
    assert "needs a node in a rack, by the label rack, and there is none" in told
    assert "Hint: correct the level, or label the nodes" in told


def test_a_victim_is_listed_under_the_member_that_takes_its_node():
    job = training(3, **REQUIRED)
    job["spec"]["template"]["spec"]["priority"] = 9
    nodes = [it for it in cluster() if it["metadata"]["name"] in ("b1-r1-1", "b1-r2-1", "b1-r2-2")]
    busy = [pod(it, resources={GPU: "4"}, nodeName=it) for it in ("b1-r1-1", "b1-r2-2")]
    pods = json.loads(output("plan", "-o", "json", given=[*nodes, *busy, job]))["pods"]
    evicts = {it["node"]: it["evicts"] for it in pods if it.get("evicts")}
    assert evicts == {"b1-r1-1": ["default/b1-r1-1"], "b1-r2-2": ["default/b1-r2-2"]}


def test_without_a_tree_it_says_what_would_make_one():
    assert "No Topology, HyperNode or" in output("topology", "--network", given=[node("n")])


def test_a_plan_gives_each_gangs_span():
    given = [*cluster(), training(3)]
    assert "default/train     3  1 block, 2 subblocks, 3 nodes" in output("plan", given=given)
    [gang] = json.loads(output("plan", "-o", "json", given=given))["gangs"]
    assert (gang["workload"], list(gang["span"].values())) == ("Job/train", [1, 2, 3])


def test_headroom_keeps_each_copy_in_one_block():
    plan = output("plan", "--headroom", "-o", "json", given=[*cluster(), training(3, **REQUIRED)])
    assert json.loads(plan)["workloads"][0]["headroom"]["copies"] == 1


def test_explain_names_the_roomiest_block_and_who_holds_the_rest():
    nodes = [it for it in cluster() if it["metadata"]["name"] != "b2-r2-2"]
    told = " ".join(output("explain", given=[*nodes, training(4, **REQUIRED)]).split())
    assert "needs 4 nodes in one block; the roomiest, b1, has 3; 1 job holds the rest:" in told
    assert "default/notebook" in told
