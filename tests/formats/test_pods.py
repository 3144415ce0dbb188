"""Pods as an API server stores them, and as the live scheduler reads them."""

import math

import pytest

from berth.formats.kubernetes import schema
from berth.formats.objects import memo
from berth.formats.objects.pods import PodReader
from berth.model.demand import HostPort, NodeTerm, PodSet, Spread, Toleration
from berth.model.pod import Owner
from berth.model.selectors import EVERYTHING, NOTHING, Selector
from tests.support.manifests import (
    bare_pod,
    container,
    dumped,
    marked_pod,
    read_stored,
    sidecar,
    workload,
)


def cpu(amount):
    return {"cpu": str(amount)}


def asks(amount, name="main", make=container):
    return make(name, requests=cpu(amount))


@pytest.mark.parametrize(
    ("spec", "cores"),
    [
        ({"containers": [asks(1), asks(2, "b")]}, 3),
        ({"initContainers": [asks(5, "i"), asks(4, "j")]}, 5),
        ({"initContainers": [asks(2, "s", sidecar)]}, 3),
        ({"initContainers": [asks(2, "s", sidecar), asks(5, "i")]}, 7),
        ({"initContainers": [asks(5, "i"), asks(2, "s", sidecar)]}, 5),
        ({"overhead": cpu(2)}, 3),
        ({"resources": {"requests": cpu(6)}, "overhead": cpu(2)}, 8),
        ({"containers": [container(limits=cpu(4))], "overhead": cpu(1)}, 5),
    ],
)
def test_effective_requests(spec, cores):
    pod = read_stored(bare_pod(**{"containers": [asks(1)], **spec}))
    assert pod.demand.resources == {"cpu": cores * 1000, "pods": 1}


def test_amounts_are_added_before_they_are_rounded():
    halves = [container(name, requests={"memory": "1500m"}) for name in "ab"]
    assert read_stored(bare_pod(containers=halves)).demand.resources["memory"] == 3


def resize(reason):
    return {"conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}]}


@pytest.mark.parametrize(
    ("wanted", "allocated", "running", "status", "cores"),
    [
        (4, 1, 1, resize("Deferred"), 4),
        (1, 1, 3, {}, 3),
        (1, 3, 2, {}, 3),
        (9, 2, 1, resize("Infeasible"), 2),
        (9, 2, 1, {"resize": "Infeasible"}, 2),
        (1, 3, None, {}, 1),
    ],
)
def test_a_resizing_pod_holds_the_most_that_it_may_use(wanted, allocated, running, status, cores):
    state = {"name": "main", "allocatedResources": cpu(allocated)}
    state["resources"] = running and {"requests": cpu(running)}
    status = {"containerStatuses": [state], **status}
    pod = read_stored(bare_pod(containers=[asks(wanted)], nodeName="n1", status=status))
    assert pod.demand.resources["cpu"] == cores * 1000


def test_host_ports_are_those_of_containers_that_keep_running():
    pod = bare_pod(
        containers=[container(ports=[{"containerPort": 1}, {"hostPort": 80, "hostIP": "::1"}])],
        initContainers=[
            container("setup", ports=[{"hostPort": 81}]),
            sidecar("proxy", ports=[{"hostPort": 82, "protocol": "UDP"}]),
        ],
    )
    assert read_stored(pod).demand.ports == (HostPort(80, "TCP", "::1"), HostPort(82, "UDP"))


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ([{"operator": "Exists"}, {"key": "a"}], [Toleration()]),
        ([{"key": "a"}], [Toleration("a", "")]),
        ([{"value": "x", "operator": "Equal"}], [Toleration(None, "x")]),
        ([{"operator": "Exists", "effect": "NoExecute"}], [Toleration(effect="NoExecute")]),
    ],
)
def test_tolerations(written, expected):
    assert list(read_stored(bare_pod(tolerations=written)).demand.tolerations) == expected


def required_nodes(*terms):
    return {"nodeAffinity": {schema.REQUIRED: {"nodeSelectorTerms": terms}}}


@pytest.mark.parametrize(
    "term", [{}, {"matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["x y"]}]}]
)
def test_an_empty_or_unparsable_node_term_matches_nothing(term):
    affinity = read_stored(bare_pod(affinity=required_nodes(term))).demand.node_affinity
    assert affinity.required == (NodeTerm(NOTHING),)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ({}, PodSet(NOTHING, ("default",))),
        ({"labelSelector": {}, "namespaces": ["b", "a"]}, PodSet(EVERYTHING, ("a", "b"))),
        ({"labelSelector": {}, "namespaceSelector": {}}, PodSet(EVERYTHING, (), EVERYTHING)),
        ({"labelSelector": {}, "matchLabelKeys": ["rev"]}, PodSet(EVERYTHING, ("default",))),
    ],
)
def test_pod_affinity_terms_are_taken_as_stored(term, expected):
    affinity = {"podAntiAffinity": {schema.REQUIRED: [{"topologyKey": "zone", **term}]}}
    pod = read_stored(bare_pod(metadata={"labels": {"rev": "2"}}, affinity=affinity))
    assert [each.pods for each in pod.demand.pod_affinity.forbidden] == [expected]


@pytest.mark.parametrize("selector", [{}, {"matchLabels": {"rev": "2"}}])
def test_spread_merges_label_keys_once_whether_or_not_the_server_did(selector):
    rule = {"topologyKey": "zone", "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}
    rule |= {"labelSelector": selector, "matchLabelKeys": ["rev", "absent"]}
    pod = bare_pod(metadata={"labels": {"rev": "2"}}, topologySpreadConstraints=[rule])
    assert read_stored(pod).demand.spread == (Spread("zone", 2, Selector.of({"rev": "2"})),)


@pytest.mark.parametrize(
    ("fields", "phrase"),
    [
        ({"tolerations": [{"key": "a", "operator": "In"}]}, 'the toleration operator "In"'),
        (
            {"affinity": required_nodes({"matchExpressions": [{"operator": "SemverGt"}]})},
            'the selector operator "SemverGt"',
        ),
        ({"volumes": [{"name": "tmp", "iscsi": {}}]}, 'the inline disk "tmp", which has no name'),
        ({"metadata": {"annotations": {"gpu-memory": "3000"}}}, 'the device share "gpu-memory"'),
    ],
)
def test_what_cannot_be_judged_is_named_also_once_the_pod_is_bound(fields, phrase):
    assert read_stored(bare_pod(**fields)).unmodelled == (phrase,)
    bound = read_stored(bare_pod(nodeName="n1", **fields))
    assert (bound.node, bound.unmodelled, bound.demand.resources["pods"]) == ("n1", (phrase,), 1)


def test_a_gate_is_an_obstacle_that_may_pass():
    [obstacle] = read_stored(bare_pod(schedulingGates=[{"name": "a/b"}])).obstacles
    assert (obstacle.code, obstacle.final) == ("SchedulingGated", False)


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_finished_pod_has_no_value(phase):
    assert read_stored(bare_pod(nodeName="n1", status={"phase": phase})) is None


def test_metadata():
    times = {"creationTimestamp": "1970-01-02T00:00:00Z", "deletionTimestamp": "soon"}
    metadata = {"labels": {"pod-template-hash": "abc"}, **times}
    pod = read_stored(dumped(bare_pod("p", metadata), workload("apps/v1", "ReplicaSet", "web-abc")))
    assert (pod.uid, pod.created, pod.terminating) == ("uid-p", 86400, True)
    assert pod.owner == Owner("Deployment", "web")


def test_null_is_as_good_as_absent():
    spec = dict.fromkeys(schema.PodSpec.__struct_encode_fields__)
    pod = read_stored(bare_pod(metadata={"creationTimestamp": None, "labels": {"a": None}}, **spec))
    assert (pod.created, pod.demand.labels, pod.demand.resources) == (
        math.inf,
        {"a": ""},
        {"pods": 1},
    )


def test_equal_needs_and_their_parts_are_one_object():
    reader = PodReader()
    first, respelt, relabelled = (
        read_stored(bare_pod(metadata={"labels": labels}, containers=[asks(amount)]), reader).demand
        for amount, labels in (("0.5", {}), ("500m", {}), (".5", {"a": "b"}))
    )
    assert first is respelt
    assert first.resources is relabelled.resources


@pytest.mark.parametrize(("bound", "most"), [("MOST_ENTRIES", 40), ("MOST_BYTES", 1000)])
def test_the_reader_forgets_all_but_what_stays_in_use(monkeypatch, bound, most):
    monkeypatch.setattr(memo, bound, most)
    reader = PodReader()

    def demand(amount):
        return read_stored(bare_pod(containers=[asks(amount)]), reader).demand

    steady, rare = demand(1), demand(2)
    for amount in range(3, 200):
        demand(amount)
        assert demand(1) is steady
    assert demand(2) is not rare


def test_a_shape_is_kept_while_it_is_in_use_and_forgotten_afterwards():
    reader, pods = PodReader(), [marked_pod(labels={"job": name}) for name in ("steady", "over")]
    steady, over = (read_stored(pod, reader).demand for pod in pods)
    for _ in range(2):
        reader.memo.age()
        assert read_stored(pods[0], reader).demand is steady
    again = read_stored(pods[1], reader).demand
    assert (again == over, again is over) == (True, False)
