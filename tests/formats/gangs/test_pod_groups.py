import pytest
from msgspec.structs import replace

import berth
from berth.formats.gangs.conventions import RESERVATION, pod_group_of, write_reservation
from berth.model.gangs import ReservationNote, Role
from berth.model.topology import ANY_TREE, TopologyConstraint
from tests.support.installed import annotated
from tests.support.manifests import dumped, loaded_from, marked_pod, read_stored, workload
from tests.support.objects import node, pod

VOLCANO = "scheduling.volcano.sh/v1beta1"
COSCHEDULING = "scheduling.x-k8s.io/v1alpha1"
KUBERNETES = "scheduling.k8s.io/v1alpha2"
KUEUE = "kueue.x-k8s.io/"
IN_GROUP = {"scheduling.k8s.io/group-name": "g"}
GANG = {"gang": {"minCount": 3}}


def group(api_version=VOLCANO, status=None, **spec):
    return workload(api_version, "PodGroup", "g", status=status, **spec)


def gang_of(*objects):
    [gang] = loaded_from(*objects)[0].cluster_objects
    return gang


CONVENTIONS = [
    (group(minMember=3), {"annotations": IN_GROUP}),
    (group(COSCHEDULING, minMember=3), {"labels": {"scheduling.x-k8s.io/pod-group": "g"}}),
    (group(KUBERNETES, schedulingPolicy=GANG), {"schedulingGroup": {"podGroupName": "g"}}),
]


@pytest.mark.parametrize(("written", "link"), CONVENTIONS)
def test_a_pod_finds_its_own_conventions_group_among_namesakes(written, link):
    loaded, [pod] = loaded_from(*(each for each, _ in CONVENTIONS), marked_pod(**link))
    [gang] = [each for each in loaded.cluster_objects if each.name == pod.membership.gang]
    assert (gang.minimum, pod.unmodelled, loaded.warnings) == (3, (), [])
    assert pod_group_of(gang.name) == (written["apiVersion"].split("/")[0], "g")


@pytest.mark.parametrize(
    ("written", "fields"),
    [
        (group(), {"minimum": 1}),
        (group(KUBERNETES, schedulingPolicy={"basic": {}}), {"minimum": 1}),
        (group(queue="ml"), {"queue": "ml", "style": "Strict"}),
        (group(minMember=3, minTaskMember={"ps": 1, "idle": 0}), {"roles": (Role("ps", 1),)}),
        (group(minMember=3, minTaskMember={"ps": 2, "worker": 2}), {"roles": ()}),
        (group(status={"phase": "Completed", "succeeded": 2}), {"succeeded": 2}),
        (
            group(subGroupPolicy=[{"subGroupSize": 4, "minSubGroups": 2}]),
            {"minimum": 8, "roles": ()},
        ),
        (
            group(subGroupPolicy=[{"name": "w", "minSubGroups": 2, "matchLabelKeys": ["id"]}]),
            {"roles": (Role("w", 2),), "survives_short_role": True},
        ),
    ],
)
def test_what_a_group_comes_to(written, fields):
    gang = gang_of(written)
    assert {name: getattr(gang, name) for name in fields} == fields


@pytest.mark.parametrize(("cpu", "placed"), [("2", set()), ("3", {"head", "w0"})])
def test_each_subgroup_policy_has_a_minimum_of_its_own(cpu, placed):
    def member(name, part, cpu):
        return annotated(pod(name, cpu=cpu, labels={"part": part, "id": name}), IN_GROUP)

    each = {"subGroupSize": 1, "minSubGroups": 1, "matchLabelKeys": ["id"]}
    policies = [{"name": n, "labelSelector": {"matchLabels": {"part": n}}, **each} for n in "hw"]
    pods = member("w0", "w", "1"), member("w1", "w", "1"), member("head", "h", "2")
    plan = berth.plan([node("n", cpu=cpu), group(minMember=2, subGroupPolicy=policies), *pods])
    assert {each.name for each in plan.pods if each.node} == placed


def test_members_that_succeeded_are_counted():
    phases = enumerate(("Succeeded", "Succeeded", "Failed"))
    pods = [marked_pod(f"p{n}", None, IN_GROUP, status={"phase": phase}) for n, phase in phases]
    assert gang_of(group(minMember=3), *pods).succeeded == 2


def test_each_replica_of_a_workloads_group_is_a_gang():
    groups = [{"name": "a", "policy": GANG}]
    described = workload("scheduling.k8s.io/v1alpha1", "Workload", "w", podGroups=groups)
    references = [{"name": "w", "podGroup": "a", "podGroupReplicaKey": k} for k in (None, "0", "1")]
    written = (marked_pod(f"p{n}", workloadRef=each) for n, each in enumerate(references))
    loaded, pods = loaded_from(described, *written)
    assert [(gang.name, gang.minimum) for gang in loaded.cluster_objects] == [
        (pod.membership.gang, 3) for pod in pods
    ]


def test_a_constraint_that_is_not_modelled_is_named():
    selector = {"matchExpressions": [{"key": "a", "operator": "Near"}]}
    written = group(subGroupPolicy=[{"labelSelector": selector}])
    assert gang_of(dumped(written)).unmodelled == ('the selector operator "Near"',)


def attraction(app="web", *, required=True):
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": app}}}
    if required:
        return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    weighted = [{"weight": 5, "podAffinityTerm": term}]
    return {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": weighted}}


RACK = {KUEUE + "podset-required-topology": "rack"}
NEAR = {KUEUE + "podset-preferred-topology": "rack"}


IN_RACK, NEAR_RACK = (TopologyConstraint("rack", it, tree=ANY_TREE) for it in (True, False))
IN_ZONE = TopologyConstraint("zone", True, "app=web")


@pytest.mark.parametrize(
    ("annotations", "affinity", "topology"),
    [
        ({}, None, []),
        (RACK, None, [IN_RACK]),
        (NEAR | {"volcano.sh/task-spec": "ps"}, None, [replace(NEAR_RACK, group="ps")]),
        (RACK | {KUEUE + "podset-group-name": "a"}, None, [replace(IN_RACK, group="group a")]),
        (RACK | {KUEUE + "workload": "admitted"}, None, []),
        ({}, attraction(), [IN_ZONE]),
        ({}, attraction(required=False), [replace(IN_ZONE, required=False)]),
        ({}, attraction("db"), []),
        (NEAR, attraction(), [NEAR_RACK, IN_ZONE]),
        (RACK, attraction(required=False), [IN_RACK]),
    ],
)
def test_what_members_share(annotations, affinity, topology):
    pod = read_stored(marked_pod("p", {"app": "web"}, IN_GROUP | annotations, affinity=affinity))
    assert (list(pod.membership.topology), pod.unmodelled) == (topology, ())


def test_pods_with_a_topology_start_singly_unless_their_group_has_a_size():
    assert read_stored(marked_pod(annotations=RACK)).membership.declared.minimum == 1
    counted = RACK | {KUEUE + "pod-group-total-count": "4"}
    pod = read_stored(marked_pod("p", {KUEUE + "pod-group-name": "g"}, counted))
    assert (pod.membership.declared.minimum, pod.unmodelled) == (4, ())


HELD = ReservationNote(1e9, (("executor", "n1", 2),))


@pytest.mark.parametrize(
    ("note", "noted"),
    [
        (write_reservation(HELD), HELD),
        ('{"version":2,"deadline":1}', None),
        ('{"version":1,"deadline":1e999}', None),
        ('{"version":1,"deadline":1,"seats":[["a","n",-1]]}', None),
        ('{"version":1,"deadline":1,"seats":[["a","n",999999]]}', None),
        ("{", None),
    ],
)
def test_a_reservation_is_read_back_unless_it_is_malformed(note, noted):
    pod = read_stored(marked_pod(annotations=IN_GROUP | {RESERVATION: note}, nodeName="n1"))
    assert pod.membership.noted == noted
