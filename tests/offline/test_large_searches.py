"""Jobs on clusters too large to try every way. Each is placed, or proved not to fit."""

import pytest

import berth
from tests.support import claims, machines, objects, shares, storage
from tests.support.manifests import manifest

GROUP = "scheduling.x-k8s.io/pod-group"
OWN = {"labelSelector": {"matchLabels": {GROUP: "g"}}}
WEB = {"app": "web"}
VIP = {"priority": 100}


def nodes(count):
    return [objects.node(f"n{n:03}", labels={"zone": f"z{n % 3}"}) for n in range(count)]


def running(on, each, cpu, **fields):
    return [
        objects.pod(f"r{n}-{k}", cpu=cpu, nodeName=f"n{n:03}", **fields)
        for n in on
        for k in range(each)
    ]


def gang(size, member=objects.pod, **fields):
    documents = [
        manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": size})
    ]
    for number in range(size):
        made = member(f"g{number}", **fields)
        documents += made if isinstance(made, list) else [made]
    for pod in (each for each in documents if each["kind"] == "Pod"):
        pod["metadata"].setdefault("labels", {})[GROUP] = "g"
        pod["spec"] |= VIP
    return documents


def exclusive(name, cpu):
    pod = machines.pod(name, cpu)
    resources = pod["spec"]["containers"][0]["resources"]
    resources["requests"] = resources["limits"]
    return pod


def budget(allowed):
    spec = {"selector": {"matchLabels": WEB}, "maxUnavailable": allowed}
    return manifest("policy/v1", "PodDisruptionBudget", "web", spec=spec)


def apart(key):
    term = {"topologyKey": key, **OWN}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def outcome(documents):
    """How many are evicted if all is placed; else the first pod's first two codes."""
    pods = berth.plan(documents).pods
    if {pod.state for pod in pods} == {"placed"}:
        return sum(len(pod.evicts) for pod in pods)
    assert {pod.state for pod in pods} == {"waiting"}
    return [reason.code for reason in pods[0].reasons][:2]


def short_of(code):
    return ["GangDoesNotFit", code]


@pytest.mark.parametrize(("allowed", "expected"), [(15, short_of("OutOfcpu")), (16, 16)])
def test_a_gang_under_a_budget(allowed, expected):
    cluster = [*nodes(300), *running(range(300), 4, "2", labels=WEB), budget(allowed)]
    assert outcome(cluster + gang(8, cpu="4")) == expected


@pytest.mark.parametrize(("allowed", "expected"), [(7, ["OutOfcpu"]), (8, 8)])
def test_a_pod_under_a_budget(allowed, expected):
    cluster = [*nodes(100), *running(range(100), 16, "500m", labels=WEB), budget(allowed)]
    assert outcome([*cluster, objects.pod("p", cpu="4", **VIP)]) == expected


@pytest.mark.parametrize(("key", "domains"), [("zone", 3), ("kubernetes.io/hostname", 60)])
def test_members_that_avoid_each_other(key, domains):
    assert outcome(nodes(60) + gang(domains, affinity=apart(key))) == 0
    assert outcome(nodes(60) + gang(domains + 1, affinity=apart(key))) == short_of(
        "PodAntiAffinity"
    )


@pytest.mark.parametrize(("priority", "expected"), [(1, 1), (1000, short_of("OutOfcpu"))])
def test_members_spread_over_zones_of_which_one_is_full(priority, expected):
    spread = [{"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **OWN}]
    cluster = nodes(90) + running(range(0, 90, 3), 1, "8", priority=priority)
    assert outcome(cluster + gang(12, cpu="2", topologySpreadConstraints=spread)) == expected


def test_members_on_mig_instances():
    cluster = [shares.card_node(f"n{n}", shares.mig_card(f"c{n}")) for n in range(20)]
    assert outcome(cluster + gang(60, resources=shares.gpu(9000))) == 0
    assert outcome(cluster + gang(61, resources=shares.gpu(9000))) == short_of(
        "CardInsufficientMemory"
    )


def test_members_with_cores_of_their_own():
    config = machines.static("full-pcpus-only", policy="single-numa-node", reserved="0,8")
    cluster = [machines.node(f"n{n}", machines.machine(2, 2, 8), config) for n in range(30)]
    assert outcome(cluster + gang(90, exclusive, cpu="4")) == 0
    assert outcome(cluster + gang(91, exclusive, cpu="4")) == short_of("TopologyAffinityError")


def test_members_with_local_volumes():
    volumes = [storage.volume(f"v{n}", on=f"n{n:03}") for n in range(30)]
    cluster = [*nodes(40), storage.storage_class(), *volumes]
    assert outcome(cluster + gang(30, storage.scratcher)) == 0
    assert outcome(cluster + gang(31, storage.scratcher)) == short_of("NoMatchingVolume")


def test_members_that_share_a_claim():
    slices = [claims.resource_slice(claims.gpus(2), f"n{n:03}") for n in range(300)]
    cluster = [*nodes(300), claims.device_class(), claims.claim("c"), *slices]
    shared = {"cpu": "2", "resourceClaims": [{"name": "c", "resourceClaimName": "c"}]}
    assert outcome(cluster + gang(4, **shared)) == 0
    assert outcome(cluster + gang(5, **shared)) == short_of("ClaimAllocatedElsewhere")


def test_the_one_victim_that_frees_a_port_is_found_behind_hundreds_that_do_not():
    def with_port(pod):
        pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        return pod

    holders = running(range(299), 1, "1", priority=1000) + running([299], 1, "1", priority=5)
    small = [objects.pod(f"small{n}", nodeName=f"n{n:03}") for n in range(300)]
    documents = [*nodes(300), *map(with_port, holders), *small, with_port(objects.pod("p", **VIP))]
    assert [list(pod.evicts) for pod in berth.plan(documents).pods] == [["default/r299-0"]]


def test_members_reach_kubelet_in_an_order_that_it_admits():
    config = machines.static(policy="single-numa-node", reserved="0,1")
    sizes = iter(["12", "10", "4", "4"])  # on NUMA nodes with 14 and 16 free, the 10 must be first
    members = gang(4, lambda name: exclusive(name, next(sizes)))
    assert outcome([machines.node("n", machines.machine(2, 2, 16), config), *members]) == 0


def test_members_on_shareable_devices():
    slices = [claims.resource_slice([claims.shareable("s", "8Gi")], f"n{n:03}") for n in range(40)]
    cluster = [*nodes(40), claims.device_class(), *slices]

    def member(name):
        own = [{"name": "c", "resourceClaimName": name}]
        return [objects.pod(name, resourceClaims=own), claims.claim(name, claims.share("r", "3Gi"))]

    assert outcome(cluster + gang(80, member)) == 0
    assert outcome(cluster + gang(81, member)) == short_of("OutOfDevices")


@pytest.mark.parametrize(("priority", "expected"), [(0, 1), (1000, short_of("OutOfcpu"))])
def test_members_that_follow_their_leader_into_its_rack(priority, expected):
    racks = [objects.node(f"n{n:03}", labels={"rack": f"r{n // 4}"}) for n in range(200)]
    term = {"topologyKey": "rack", "labelSelector": {"matchLabels": {"app": "lead"}}}
    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    def member(name):
        fields = {"labels": {"app": "lead"}} if name == "g0" else {"affinity": near}
        return objects.pod(name, cpu="2", **fields)

    cluster = racks + running(range(200), 1, "4", priority=priority)
    assert outcome(cluster + gang(10, member)) == expected
