"""A Workload as a gang, and the answers of Berth's admission check."""

from types import SimpleNamespace
from unittest.mock import Mock

import msgspec
import pytest

from berth.formats.kubernetes import schema
from berth.formats.kueue import checks
from berth.formats.kueue.check_shapes import Workload
from berth.formats.kueue.gangs import Unreservable, wanted_by
from berth.formats.kueue.shapes import FlavorSpec
from berth.formats.objects.pods import PodReader
from berth.formats.webhook.policy import Reach
from berth.kube.watch.kueue import KueueWatches
from berth.kube.watch.scope import Scope
from berth.kube.watch.view import ClusterView
from berth.model.gangs import ReservationNote
from tests.support.kueue_check import pod_set
from tests.support.kueue_objects import GPU, K

HOST = "kubernetes.io/hostname"


def workload(*pod_sets, metadata=None, check=None, **assignment):
    given = [{"name": it["name"], "flavors": {GPU: "h100"}, **assignment} for it in pod_sets]
    status = {"admission": {"podSetAssignments": given}, "admissionChecks": [check] * bool(check)}
    written = {"metadata": {"name": "w", **(metadata or {})}, "spec": {"podSets": pod_sets}}
    return msgspec.convert(written | {"status": status}, Workload)


def wanted(stored, webhook=None, namespace=None):
    view = ClusterView(Mock(), Scope(frozenset({"berth"}), webhook=webhook), Mock())
    view._namespace_seen(schema.Namespace(schema.Metadata("default", annotations=namespace)))
    taint = schema.Toleration("gpu", "Exists")
    around = SimpleNamespace(
        flavors={"h100": FlavorSpec({"model": "h100"}, tolerations=(taint,))},
        would_own=view.would_own,
        admitted=view.read_template,
        awaits_webhook=KueueWatches(Mock(), view, Mock(), Mock()).awaits_webhook,
    )
    return wanted_by(stored, "7/w", (), around)


def test_a_role_has_the_admitted_count_the_flavor_and_the_labels_that_its_pods_will_have():
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "u"}
    gated = pod_set(count=8, schedulingGates=[{"name": K + "admission"}])
    found = wanted(workload(gated, metadata={"ownerReferences": [owner]}, count=5))
    [role] = found.gang.roles
    assert (role.minimum, found.gang.minimum, found.refusals) == (5, 5, ())
    assert role.template.node_affinity.selector.matches({"model": "h100"})
    assert not role.template.node_affinity.selector.matches({"model": "a100"})
    assert [each.key for each in role.template.tolerations] == ["gpu"]
    assert role.template.labels["batch.kubernetes.io/job-name"] == "train"


def test_compressed_domains_become_roles_that_the_pods_find():
    names = {"individual": {"prefix": "n", "suffix": ".x", "roots": ["1", "2"]}}
    first = [{"universal": "a"}, names]
    slices = [{"domainCount": 2, "valuesPerLevel": first, "podCounts": {"individual": [1, 3]}}]
    last = [{"universal": "b"}, {"universal": "m"}]
    slices.append({"domainCount": 1, "valuesPerLevel": last, "podCounts": {"universal": 2}})
    chosen = {"levels": ["rack", HOST], "slices": slices}
    found = wanted(workload(pod_set(count=6), topologyAssignment=chosen))
    roles = {role.name: role.minimum for role in found.gang.roles}
    assert roles == {"main/a/n1.x": 1, "main/a/n2.x": 3, "main/b/m": 2}
    annotations = found.annotations["main"] | {"scheduling.k8s.io/group-name": "theirs"}
    spec = schema.PodSpec(node_selector={"rack": "b", HOST: "m"})
    member = PodReader().read(schema.Pod(schema.Metadata("p", annotations=annotations), spec))
    assert (member.membership.gang, member.membership.role) == (found.gang.name, "main/b/m")


def test_pods_that_the_webhook_will_route_count_as_berths():
    stored, opted_in = workload(pod_set(schedulerName=None)), "namespace.enableYuniKorn"
    assert wanted(stored, Reach(), {f"yunikorn.apache.org/{opted_in}": "true"}).gang.minimum == 1
    with pytest.raises(Unreservable, match="none of its pods"):
        wanted(stored, Reach())


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (workload(pod_set(), count=0), "none of its pods"),
        (workload(pod_set(), count=-3), "none of its pods"),
        (workload(pod_set(nodeName="n1")), "none of its pods"),
        (workload(pod_set(count=20_001)), "more than 20,000"),
        (workload(pod_set(), delayedTopologyRequest="Pending"), "yet to choose"),
        (
            workload(
                pod_set(), metadata={"annotations": {K + "workload-slice-replacement-for": "x"}}
            ),
            "elastic",
        ),
        (
            workload(
                pod_set(
                    metadata={"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "z"}}
                )
            ),
            "a webhook will choose",
        ),
    ],
)
def test_what_cannot_be_reserved_says_why(stored, cause):
    with pytest.raises(Unreservable, match=cause):
        wanted(stored)


def test_a_missing_flavor_is_a_refusal_and_not_a_wider_choice_of_nodes():
    [refusal] = wanted(workload(pod_set(), flavors={GPU: "gone"})).refusals
    assert '"gone"' in refusal.message


@pytest.mark.parametrize("nodes", [2, 5000])
def test_a_promise_is_read_back_and_fits_in_a_message(nodes):
    note = ReservationNote(50.0, tuple(("main", f"node-{n}", 2) for n in range(nodes)))
    answer = checks.reserved(note, wanted(workload(pod_set())).annotations)
    assert len(answer.message.encode()) <= 32_768
    pending = workload(pod_set(), check={"name": "berth", "state": "Pending"})
    state = msgspec.to_builtins(checks.patch_for(pending, {"berth"}, answer, "now")[0]["value"])
    attempt, read = checks.promise_of(workload(pod_set(), check=state), {"berth"})
    assert (attempt, read.deadline, read.places[:2]) == ("7/w", 50.0, note.places[:2])
    damaged = workload(pod_set(), check=state | {"message": "edited {"})
    assert checks.promise_of(damaged, {"berth"}) == ("7/w", None)
