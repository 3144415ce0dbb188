"""What Kubernetes 1.35 to 1.37 add or change. Files follow their newest kubelet, or else 1.34."""

import pytest

import berth
from berth.formats.kubernetes.version import ServerVersion
from tests.support import claims as c
from tests.support import storage as s
from tests.support.manifests import bare_pod, container, workload

RESTARTS = [{"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [1]}}]


def machine(name="n1", version=None, **status):
    made = c.machine(name, cpu="8")
    made["status"] |= status | ({"nodeInfo": {"kubeletVersion": version}} if version else {})
    return made


def outcomes(*objects):
    """By pod, its node or the codes of its reasons."""
    return {
        each.name: each.node or " ".join(reason.code for reason in each.reasons)
        for each in berth.plan(objects).pods
    }


def fits(*objects):
    [pod] = berth.explain(objects).pods
    return list(pod.fits)


@pytest.mark.parametrize(
    ("answer", "minor"),
    [
        (ServerVersion("v1.35.2-eks-3abbec1"), 35),
        (ServerVersion("v1.37.0", emulation_minor="36"), 36),
        (ServerVersion("v0.0.0-master+$Format:%H$"), 34),
    ],
)
def test_a_server_is_followed_as_the_version_that_it_behaves_like(answer, minor):
    assert answer.version.minor == minor


@pytest.mark.parametrize(("operator", "nodes"), [("Gt", ["n950"]), ("Lt", ["n-5"])])
def test_a_toleration_compares_whole_numbers(operator, nodes):
    def tainted(value):
        taints = [{"key": "sla", "value": value, "effect": "NoSchedule"}]
        return machine(f"n{value}") | {"spec": {"taints": taints}}

    pod = bare_pod(tolerations=[{"key": "sla", "operator": operator, "value": "900"}])
    low = tainted("5") | {"metadata": {"name": "n-5"}}
    assert fits(low, *map(tainted, ("900", "950", "0950", "high")), pod) == nodes


def test_a_comparison_with_what_is_no_number_is_refused():
    pod = bare_pod(tolerations=[{"key": "sla", "operator": "Gt", "value": "9.5"}])
    assert outcomes(machine(), pod) == {"p": "InvalidToleration"}


@pytest.mark.parametrize(
    ("feature", "spec"),
    [
        (
            "RestartAllContainersOnContainerExits",
            {"containers": [container(restartPolicy="Never", restartPolicyRules=RESTARTS)]},
        ),
        ("UserNamespacesHostNetworkSupport", {"hostNetwork": True, "hostUsers": False}),
    ],
)
def test_a_pod_goes_only_where_its_features_are_declared(feature, spec):
    old, pod = machine("old", declaredFeatures=["Other"]), bare_pod(**spec)
    assert fits(old, machine("new", declaredFeatures=[feature]), pod) == ["new"]
    assert outcomes(old, pod) == {"p": "NodeDeclaredFeatures"}


@pytest.mark.parametrize(
    ("version", "nodes"), [(None, ["n1"]), ("v1.34.9", ["n1"]), ("v1.35.0", [])]
)
def test_an_incomplete_pool_is_unusable_from_1_35(version, nodes):
    objects = (
        c.device_class(),
        c.resource_slice(c.gpus(1), of=2),
        c.claim("c"),
        c.claimant("p", "c"),
    )
    assert fits(machine(version=version), *objects) == nodes


@pytest.mark.parametrize(
    ("constraint", "links", "given"),
    [
        (c.same, ["ab", "cd", "bc"], ["d0", "d2"]),
        (c.same, ["ab", "cd"], []),
        (c.different, ["ab", "bc", "cd"], ["d0", "d2"]),
        (c.different, ["ab", "bc"], []),
    ],
)
def test_lists_match_if_they_share_a_value(constraint, links, given):
    devices = [c.device(f"d{n}", {"link": {"strings": list(it)}}) for n, it in enumerate(links)]
    claim = c.claim("c", c.request("r", 2), constraints=[constraint("link")])
    bench = c.ClaimBench(machine(), c.device_class(), c.resource_slice(devices), claim)
    assert bench.given(c.claimant("p", "c")).get("p", []) == given


def test_a_selector_looks_into_a_list_or_a_single_value_alike():
    attributes = {"string": "a"}, {"strings": ["a", "c"]}, {"strings": ["b", "c"]}
    devices = [c.device(f"d{n}", {"link": each}) for n, each in enumerate(attributes)]
    claim = c.claim("c", c.request("r", "all", c.attribute('link.includes("a")')))
    bench = c.ClaimBench(machine(), c.device_class(), c.resource_slice(devices), claim)
    assert bench.given(c.claimant("p", "c")) == {"p": ["d0", "d1"]}


def with_cpus(**cost):
    devices = c.gpus(4, nodeAllocatableResources={"cpu": cost})
    return machine(), c.device_class(), c.resource_slice(devices), c.claim_template("t")


def asking(name, cpu, **spec):
    containers = [container(requests={"cpu": cpu})]
    return c.claimant(name, templates=["t"], containers=containers, **spec)


@pytest.mark.parametrize(
    "cost", [{"mapping": {"deviceMultiplier": "3"}}, {"overhead": {"perPod": "3"}}]
)
def test_the_cpus_of_a_device_count_against_its_node(cost):
    plain = bare_pod("d", containers=[container(requests={"cpu": "1"})])
    pods = asking("a", "1"), asking("b", "2"), asking("c", "1"), plain
    assert outcomes(*with_cpus(**cost), *pods) == {
        "a": "n1",
        "b": "OutOfcpu",
        "c": "n1",
        "d": "OutOfcpu",
    }


def test_enough_is_evicted_for_the_cpus_of_a_device():
    two = [container(requests={"cpu": "2"})]
    running = [bare_pod(f"low{n}", nodeName="n1", containers=two) for n in range(4)]
    objects = with_cpus(mapping={"deviceMultiplier": "3"})
    [urgent] = berth.plan(*objects, *running, asking("a", "1", priority=9)).pods
    assert (urgent.node, len(urgent.evicts)) == ("n1", 2)


@pytest.mark.parametrize(("own", "outcome"), [("4", "n1"), ("3", "OutOfcpu")])
def test_a_pods_own_request_must_hold_the_cpus_of_its_devices(own, outcome):
    pod = asking("a", "1", resources={"requests": {"cpu": own}})
    assert outcomes(*with_cpus(mapping={"deviceMultiplier": "3"}), pod) == {"a": outcome}


@pytest.mark.parametrize(("version", "outcome"), [("v1.36.0", "OutOfcpu"), ("v1.37.0", "n1")])
def test_cpus_that_move_between_containers_count_once_from_1_37(version, outcome):
    def status(name, cpu):
        return {"name": name, "allocatedResources": cpu, "resources": {"requests": cpu}}

    few, many = {"cpu": "1"}, {"cpu": "4"}
    resizing = bare_pod(
        "resizing",
        nodeName="n1",
        containers=[container("a", requests=few), container("b", requests=many)],
        status={"containerStatuses": [status("a", many), status("b", few)]},
    )
    pod = bare_pod(containers=[container(requests={"cpu": "3"})])
    assert outcomes(machine(version=version), resizing, pod) == {"p": outcome}


@pytest.mark.parametrize(("version", "outcome"), [("v1.36.0", "OutOfcpu"), ("v1.37.0", "n1")])
def test_a_limit_range_sets_the_pods_own_request_from_1_37(version, outcome):
    limits = [{"type": "Container", "defaultRequest": {"cpu": "1"}}]
    pod = bare_pod(containers=[container()], resources={"limits": {"cpu": "9"}})
    objects = machine(version=version), workload("v1", "LimitRange", limits=limits), pod
    assert outcomes(*objects) == {"p": outcome}


@pytest.mark.parametrize(("required", "outcome"), [(False, "n1"), (True, "VolumeDriverMissing")])
def test_a_driver_may_refuse_a_node_that_has_reported_none(required, outcome):
    driver = s.driver() | {"spec": {"preventPodSchedulingIfMissing": required}}
    objects = driver, *s.bound("a"), s.user("p", "a")
    assert outcomes(machine(), *objects) == {"p": outcome}
