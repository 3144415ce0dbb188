"""Exclusive CPUs in plans, what-ifs and drawings."""

import json

import msgspec
import pytest
from click.testing import CliRunner

import berth
from berth.cli import main
from berth.formats.kubernetes import schema
from berth.formats.objects.abridge import abridge
from berth.formats.yunikorn.task_groups import TASK_GROUP_NAME, TASK_GROUPS
from tests.support import machines, objects
from tests.support.machines import GPU, pod, static
from tests.support.shares import card, card_node

ROWS = machines.machine(2, 2, 8)
SINGLE = static("full-pcpus-only", policy="single-numa-node", reserved="0,8")
HELD = {"old": {"c0": "4-5,12-13"}}
OWNER = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "controller": True}


def node(name="n", held=HELD, kubelet=SINGLE, **fields):
    return machines.node(name, ROWS, kubelet, held, **fields)


def outcomes(*documents, **options):
    return {p.name: (p.node, p.cpus, *p.evicts) for p in berth.plan(documents, **options).pods}


def test_only_exclusive_containers_are_listed():
    plan = berth.plan([node(), pod("p", "2", "500m", init=["4"]), pod("shared", "100m")])
    assert [each["cpus"] for each in json.loads(plan.to_json())["pods"]] == [
        {"c0": "1,9", "i0": "1-2,9-10"},
        {},
    ]


@pytest.mark.parametrize(
    ("phase", "fits"), [(None, False), ("Running", False), ("Succeeded", True)]
)
def test_an_entry_counts_unless_its_pod_is_known_to_have_ended(phase, fits):
    old = [pod("old", "4", nodeName="n") | {"status": {"phase": phase}}] if phase else []
    assert bool(berth.explain([node(), *old, pod("p", "8")]).pods[0].fits) == fits


def test_a_bound_pod_that_is_not_reported_holds_a_guess():
    plan = berth.plan([node(held={}), pod("old", "2", nodeName="n"), pod("p", "2")])
    assert plan.pods[0].cpus == {"c0": "2,10"}
    assert plan.warnings[0].startswith("default/old: no agent has reported it")


def test_a_new_node_holds_no_cpus_but_its_daemons():
    daemon = pod("d", "2", nodeName="n")
    daemon["metadata"]["ownerReferences"] = [OWNER]
    given = [node(held=HELD | {"d": {"c0": "1,9"}}), daemon, pod("p", "8"), pod("q", "6")]
    assert outcomes(*given, add_nodes=1, like="n") == {
        "p": ("n-new-1", {"c0": "4-7,12-15"}),
        "q": (None, {}),
    }


def test_a_drained_pod_is_pinned_anew():
    given = [node(), node("m", {}), pod("old", "4", nodeName="n")]
    assert outcomes(*given, drain="n") == {"old": ("m", {"c0": "1-2,9-10"})}


def test_headroom_counts_what_kubelet_would_admit():
    (workload,) = berth.plan([node(held={}), pod("p", "4")], headroom=True).workloads
    assert workload.headroom.copies == 2  # By quantity, there would be room for 3.


def test_the_victim_is_the_one_whose_cpus_make_up_a_numa_node():
    held = HELD | {"near": {"c0": "1-2,9-10"}}
    bound = [pod(name, "4", nodeName="n") for name in held]
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 9}
    urgent["metadata"] = {"name": "urgent"}
    assert outcomes(node(held=held), *bound, urgent, pod("p", "8", priorityClassName="urgent")) == {
        "p": ("n", {"c0": "4-7,12-15"}, "default/old")
    }


def driver(*sizes, cpu="2"):
    """It declares a gang of itself and one member, yet to come, of each size."""
    document = pod("driver", cpu)
    groups = [
        {"name": f"g{n}", "minMember": 1, "minResource": {"cpu": size, "memory": "32Mi"}}
        for n, size in enumerate((cpu, *sizes))
    ]
    document["metadata"]["labels"] = {"applicationId": "app"}
    document["metadata"]["annotations"] = {TASK_GROUPS: json.dumps(groups), TASK_GROUP_NAME: "g0"}
    return document


def test_a_place_keeps_a_numa_node_whole_but_holds_no_cpus_that_kubelet_would_give_out():
    plan = berth.plan([node(held={}), driver("6"), pod("near", "2"), pod("far", "4")])
    assert [each.cpus for each in plan.pods] == [{"c0": "1,9"}, {"c0": "2,10"}, {}]
    assert [reason.code for reason in plan.pods[2].reasons] == ["RoomIsHeld"]


@pytest.mark.parametrize(
    ("sizes", "guaranteed", "state"),
    [
        (("4", "8"), True, "placed"),
        (("6", "6"), True, "waiting"),  # The driver leaves 4 on one NUMA node, and 8 on the other.
        (("6", "6"), False, "placed"),
        (("3", "9"), True, "placed"),  # Each may turn out to be several containers.
    ],
)
def test_a_gang_starts_only_if_kubelet_would_admit_the_members_to_come(sizes, guaranteed, state):
    first = driver(*sizes)
    if not guaranteed:
        first["spec"]["containers"][0]["resources"]["requests"] = {"memory": "1Mi"}
    assert berth.plan([node(held={}), first]).pods[0].state == state


@pytest.mark.parametrize(
    ("held", "started", "now", "stale"),
    [
        ({}, "1970-01-01T00:01:40Z", 129, False),
        ({}, "1970-01-01T00:01:40Z", 130, True),
        ({}, None, 40, True),
        ({}, None, None, False),
        (HELD, None, 1000, False),
    ],
)
def test_given_the_time_explain_finds_a_stale_agent(held, started, now, stale):
    old = pod("old", "4", nodeName="n") | {"status": {"startTime": started}}
    old["metadata"]["creationTimestamp"] = "1970-01-01T00:00:10Z"
    (odd,) = berth.explain([node(held=held), old, pod("odd", "3")], now=now).pods
    assert (bool(odd.fits), [note.code for note in odd.notes]) == (stale, ["StaleAgent"] * stale)


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"Kubelet": {}}, 'did you mean "kubelet"?'),
        ({"kubelet": {"topologyManagerPolcy": "x"}}, 'did you mean "topologyManagerPolicy"?'),
        ({"cpuManagerPolicy": "static"}, 'it belongs under "kubelet"'),
        ({"kubelet": {"memoryManagerPolicy": "Static"}}, "numa-resources lists no memory"),
        (None, "berth/cpu-held is ignored without berth/cpu-topology"),
        ({"kubelet": {"cpuManagerReconcilePeriod": "5s", "reservedMemory": []}}, None),
    ],
)
def test_what_a_hand_written_annotation_says_in_vain_is_warned_of(changes, warning):
    host = node(held={})
    layout = changes and json.dumps({"cores": ["0"], **changes})
    host["metadata"]["annotations"]["berth/cpu-topology"] = layout or ""
    assert [each.endswith(warning) for each in berth.plan([host]).warnings] == [True] * bool(
        warning
    )


def test_held_cpus_must_exist():
    with pytest.raises(berth.InputError, match="cpu-held cannot be used: it lists CPU 16, which"):
        berth.plan([node(held={"old": {"c0": "15-16"}})])


def test_a_split_core_is_warned_of():
    kubelet = static("full-pcpus-only", policy="single-numa-node", reserved="0-1")
    assert berth.plan([node(held={}, kubelet=kubelet), pod("p", "6")]).warnings == [
        "n: the reserved CPUs 0-1 split a core, so full-pcpus-only can grant half cores; "
        "reserve 8-9 too",
        "default/p: kubelet splits a core for CPU 8-9, despite full-pcpus-only",
    ]


def test_unusable_annotations_are_an_error_in_a_manifest_and_a_warning_in_a_dump():
    broken = node(kubelet=static(reserved="99"))
    with pytest.raises(berth.InputError, match="berth/cpu-topology cannot be used: kubelet would"):
        berth.plan([broken])
    broken["metadata"]["resourceVersion"] = "1"
    explanation = berth.explain([broken, pod("p", "3")])
    assert 'Node "n" is scheduled by quantity' in explanation.warnings[0]
    assert [note.code for note in explanation.pods[0].notes] == ["NoAgent"]


def test_a_snapshot_keeps_the_annotations():
    whole = node(stock={GPU: {"0": 1}}, numa_held={})
    kept = abridge(msgspec.convert(whole, schema.Node))
    assert kept["metadata"]["annotations"] == whole["metadata"]["annotations"]


def run(*arguments, given=()):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": given})
    return CliRunner(env={"COLUMNS": "60"}).invoke(main, arguments, input=text)


def test_explain_says_where_it_goes_by_quantity():
    output = run("explain", "-", given=[objects.node("bare"), pod("p", "3")]).output
    assert "Note:    1 node scheduled by quantity, as no agent reports the cores" in output


def test_a_node_is_drawn_with_its_holders():
    held = HELD | {"unknown": {"a": "1", "b": "9"}}
    host = node(held=held, stock={GPU: {"1": 2, "": 1}}, numa_held={"old": {GPU: {"1": 1}}})
    drawn = run("topology", "n", "-", given=[host, pod("old", "4", nodeName="n")])
    assert drawn.output.splitlines() == [
        "n: 2 sockets, 2 NUMA nodes, 8 cores, 16 CPUs",
        "CPU policy static, full-pcpus-only; topology policy single-numa-node, by container",
        "",
        "Socket 0",
        "  NUMA 0, free: 4 of 8 CPUs",
        "    L3 0 [ 0,8 ##] [ 1,9 AA] [2,10 ..] [3,11 ..]",
        "",
        "Socket 1",
        f"  NUMA 1, free: 4 of 8 CPUs, 1 of 2 {GPU}",
        "    L3 1 [4,12 BB] [5,13 BB] [6,14 ..] [7,15 ..]",
        "",
        f"No NUMA node, free: 1 of 1 {GPU}",
        "",
        ".  free: 2-3,6-7,10-11,14-15",
        "#  reserved: 0,8",
        "A  unknown: a 1; b 9",
        "B  default/old: c0 4-5,12-13",
    ]


def test_a_nodes_reported_links_are_drawn_and_inferred_ones_are_not():
    host, scores = node(), [{"uuid": "a", "score": {"b": 420, "c": 10}}, {"uuid": "b"}]
    cards = [card(name, numa=n // 2) for n, name in enumerate("abc")]
    host["metadata"]["annotations"] |= card_node("n", *cards)["metadata"]["annotations"]
    assert "Links" not in run("topology", "n", "-", given=[host]).output
    host["metadata"]["annotations"]["hami.io/node-nvidia-score"] = json.dumps(scores)
    assert run("topology", "n", "-", given=[host]).output.splitlines()[-8:-3] == [
        "Links",
        "        GPU0  GPU1  GPU2  NUMA",
        "  GPU0  X     NV4   SYS   0",
        "  GPU1  NV4   X     ?     0",
        "  GPU2  SYS   ?     X     1",
    ]
    first = json.loads(run("topology", "n", "-", "-o", "json", given=[host]).output)["cards"][0]
    assert (first["id"], first["links"], first["nics"]) == ("a", {"b": "NV4", "c": "SYS"}, {})


def test_this_machine_is_drawn():
    assert run("topology").output.startswith("this machine: ")
    assert json.loads(run("topology", "-o", "json").output)["cores"]


@pytest.mark.parametrize(
    ("name", "error"), [("bare", "run `berth agent` on it"), ("bar", 'did you mean "bare"?')]
)
def test_a_node_that_cannot_be_drawn(name, error):
    result = run("topology", name, "-", given=[objects.node("bare")])
    assert (result.exit_code, error in result.output) == (2, True)
