import pytest
from msgspec.structs import replace

from berth.formats.objects.pods import PodReader
from berth.model.pod import Submission
from berth.model.queues import NOBODY, User
from tests.support.manifests import (
    bare_pod,
    dumped,
    manifest,
    marked_pod,
    pod_of,
    pods_of,
    read_stored,
    template,
    workload,
)

Y = "yunikorn.apache.org/"
STAMP = {Y + "user.info": '{"user": "sue", "groups": ["ml"]}'}
PRECEDENCE = {
    "application": [
        ("labels", Y + "app-id"),
        ("annotations", Y + "app-id"),
        ("labels", "applicationId"),
        ("labels", "spark-app-selector"),
    ],
    "queue": [
        ("labels", Y + "queue"),
        ("annotations", Y + "queue"),
        ("labels", "queue"),
        ("annotations", "scheduling.volcano.sh/queue-name"),
    ],
}


def priority_class(annotations=None, **fields):
    metadata = {"annotations": annotations}
    return manifest("scheduling.k8s.io/v1", "PriorityClass", "c", metadata, value=5, **fields)


@pytest.mark.parametrize("field", PRECEDENCE)
@pytest.mark.parametrize("first", range(4))
def test_the_first_key_that_has_a_value_wins(field, first):
    marks = {"labels": {}, "annotations": {}}
    for rank, (place, key) in enumerate(PRECEDENCE[field]):
        marks[place][key] = f"v{rank}" if rank >= first else ""
    submission = replace(read_stored(marked_pod(**marks)).submission, named=None)
    assert submission == Submission(**{field: f"v{first}"})


@pytest.mark.parametrize(
    ("stamp", "user"),
    [
        ('{"user": "sue", "groups": ["ml"]}', User("sue", ("ml",))),
        ('{"groups": ["ml"]}', User("nobody", ("ml",))),
        ('{"user": "sue"}', User("sue", ("sue",))),
        ('{"user": "sue", "groups": []}', User("sue", ("sue",))),
        ("{}", NOBODY),
        ("", User("nobody", ("nobody",))),
        ('{"user": 7}', NOBODY),
        ("sue", NOBODY),
    ],
)
def test_the_user_is_the_stamps(stamp, user):
    assert read_stored(marked_pod(annotations={Y + "user.info": stamp})).submission.user == user


def test_a_stamp_that_is_not_trusted_counts_for_nothing():
    reader = PodReader()
    reader.trusts = lambda pod: pod.metadata.name == "checked"
    pods = [read_stored(marked_pod(name, None, STAMP), reader) for name in ("checked", "other")]
    assert [pod.submission.user.name for pod in pods] == ["sue", "nobody"]


def test_a_unique_application_ends_in_each_pods_own_uid():
    written = template({"applicationId": "ml-uniqueautogen"})
    pods = pods_of(workload("apps/v1", "Deployment", replicas=2, template=written))
    assert [pod.submission.application for pod in pods] == [f"ml-{pod.uid}" for pod in pods]


def test_equal_submissions_are_one_object():
    one, other = pods_of(*(marked_pod(name, {"queue": "a"}, STAMP) for name in "ab"))
    assert one.submission is other.submission


def test_a_stamp_in_the_dump_is_no_change_to_a_workload():
    written = workload("apps/v1", "Deployment", template=template())
    stored = dumped(written)
    stored["spec"]["template"]["metadata"]["annotations"] = STAMP
    running = dumped(bare_pod("web-1", nodeName="n1", priority=0), owner=written)
    assert pod_of(stored, running, written).node == "n1"


@pytest.mark.parametrize(
    ("on_class", "on_pod", "spared"),
    [
        (None, None, False),
        ("false", None, True),
        ("false", "true", False),
        ("false", "maybe", True),
        ("true", "false", True),
    ],
)
@pytest.mark.parametrize("named", ["c", None])
def test_a_pod_overrides_its_class_on_being_spared(on_class, on_pod, spared, named):
    class_ = priority_class({Y + "allow-preemption": on_class}, globalDefault=True)
    pod = marked_pod(annotations={Y + "allow-preemption": on_pod}, priorityClassName=named)
    assert pod_of(class_, pod).spared is spared


@pytest.mark.parametrize(
    ("on_class", "on_pod", "preempts", "obstacles"),
    [
        (None, None, True, []),
        ("Never", None, False, []),
        ("Never", "Never", False, []),
        (None, "Never", True, ["PriorityClassConflict"]),
    ],
)
def test_the_class_gives_the_preemption_policy(on_class, on_pod, preempts, obstacles):
    written = bare_pod(priorityClassName="c", preemptionPolicy=on_pod)
    pod = pod_of(priority_class(preemptionPolicy=on_class), written)
    assert (pod.preempts, [each.code for each in pod.obstacles]) == (preempts, obstacles)


def test_a_pod_without_a_class_is_believed_on_its_policy():
    assert not pod_of(bare_pod(priority=9, preemptionPolicy="Never")).preempts


@pytest.mark.parametrize(("node", "nominated"), [(None, "n2"), ("n1", None)])
def test_a_nomination_ends_with_the_binding(node, nominated):
    pod = bare_pod(nodeName=node, status={"nominatedNodeName": "n2"})
    assert read_stored(pod).nominated == nominated
