import base64
import json

import msgspec
import pytest

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.names import is_label_value
from berth.formats.webhook.policy import Policy, Reach
from berth.formats.webhook.review import BadRequest, read_request, review
from berth.formats.yunikorn.config_maps import ConfigMap
from berth.formats.yunikorn.reader import read_config_maps
from tests.support.manifests import marked_pod, template, workload

Y = "yunikorn.apache.org/"
STAMP, APPLICATION = Y + "user.info", Y + "app-id"
ENABLE, GENERATE = Y + "namespace.enableYuniKorn", Y + "namespace.generateAppId"
SUE = {"username": "sue", "groups": ["ml", "staff"]}
CONTROLLER = {"username": "system:serviceaccount:kube-system:job-controller"}
PIN = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}
PINNED = {"nodeAffinity": {schema.REQUIRED: {"nodeSelectorTerms": [PIN]}}}
AVOID = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n"]}]}
AVOIDS = {"nodeAffinity": {schema.REQUIRED: {"nodeSelectorTerms": [AVOID]}}}
MAY_ROAM = {"nodeAffinity": {schema.REQUIRED: {"nodeSelectorTerms": [PIN, AVOID]}}}
ALL = {"filtering.processNamespaces": ".*"}


def policy(settings=ALL, namespace="team", **fields):
    data = {f"admissionController.{key}": value for key, value in settings.items()}
    read = read_config_maps(ConfigMap("settings", data))
    assert not read.warnings
    return Policy(namespace, settings=read.settings.admission, **fields)


def answer(written, under, user=SUE, old=None, *, mutating=True):
    kind = {"group": written["apiVersion"].rpartition("/")[0], "kind": written["kind"]}
    request = {"uid": "1", "kind": kind, "userInfo": user, "object": written, "oldObject": old}
    request["name"] = written["metadata"]["name"]
    asked = read_request(json.dumps({"request": request}).encode())
    return review(asked, under, mutating=mutating)["response"]


def changes(*arguments, **keywords):
    """By the last step of each path, without the mappings that are made on the way."""
    response = answer(*arguments, **keywords)
    assert response["allowed"], response
    patch = json.loads(base64.b64decode(response.get("patch", "W10=")))
    steps = ((each["path"].rpartition("/")[2], each["value"]) for each in patch)
    return {step.replace("~1", "/"): value for step, value in steps if value != {}}


def stamped(user, *groups):
    return marked_pod(annotations={STAMP: json.dumps({"user": user, "groups": groups})})


@pytest.mark.parametrize(
    ("under", "routed"),
    [
        (policy({}), False),
        (policy({}, annotations={ENABLE: "true"}), True),
        (policy(annotations={ENABLE: "false"}), False),
        (policy(annotations={ENABLE: "perhaps"}), True),
        (policy({"filtering.processNamespaces": "^a$, ^te"}), True),
        (policy(ALL | {"filtering.bypassNamespaces": "^team$"}), False),
        (policy(namespace="kube-system", annotations={ENABLE: "true"}), False),
        (policy(reach=Reach(fence=frozenset({"other"}))), False),
    ],
)
def test_a_namespace_opts_in(under, routed):
    everything = {"schedulerName", STAMP, APPLICATION, "applicationId"}
    assert changes(marked_pod(), under).keys() == (everything if routed else set())


def test_a_stand_in_is_not_routed():
    written = marked_pod("p", {"berth/stand-in": "uid"}, schedulerName="berth-stand-in")
    assert "schedulerName" not in changes(written, policy())


def test_any_of_berths_names_stays():
    under = policy(reach=Reach(("berth", "yunikorn")))
    assert "schedulerName" not in changes(marked_pod(schedulerName="yunikorn"), under)


@pytest.mark.parametrize(
    ("under", "labels", "application"),
    [
        (policy(), None, "yunikorn-team-autogen"),
        (policy(), {"spark-app-selector": "a"}, None),
        (policy(ALL | {"filtering.generateUniqueAppId": "true"}), None, "team-uniqueautogen"),
        (policy(ALL | {"filtering.noLabelNamespaces": "team"}), None, None),
        (policy(ALL | {"filtering.labelNamespaces": "other"}), None, None),
        (policy(annotations={GENERATE: "false"}), None, None),
    ],
)
def test_a_pod_without_an_application_gets_one(under, labels, application):
    assert changes(marked_pod("p", labels), under).get(APPLICATION) == application


@pytest.mark.parametrize("length", range(44, 64))
def test_a_long_namespace_still_gives_a_label(length):
    assert is_label_value(changes(marked_pod(), policy(namespace="n" * length))[APPLICATION])


@pytest.mark.parametrize(
    ("written", "settings", "user", "allowed"),
    [
        (stamped("sue", "staff", "ml"), {}, SUE, True),
        (stamped("sue", "staff"), {}, SUE, False),
        (stamped("sue", "staff", "ml", "admins"), {}, SUE, False),
        (stamped("bob"), {}, SUE, False),
        (stamped("bob"), {}, CONTROLLER, True),
        (stamped("bob"), {"accessControl.trustControllers": "false"}, CONTROLLER, False),
        (stamped("bob"), {"accessControl.systemUsers": "^sue$"}, SUE, True),
        (stamped("bob"), {"accessControl.externalUsers": "^sue$"}, SUE, True),
        (stamped("bob"), {"accessControl.externalGroups": "^ml$"}, SUE, True),
        (stamped("bob"), {"accessControl.bypassAuth": "true"}, SUE, True),
        (marked_pod(annotations={STAMP: "bob"}), {}, CONTROLLER, False),
    ],
)
@pytest.mark.parametrize("mutating", [True, False])
def test_who_may_bring_a_stamp(written, settings, user, allowed, mutating):
    assert answer(written, policy(settings), user, mutating=mutating)["allowed"] is allowed


def deployment(cpu="1", replicas=1):
    return workload("apps/v1", "Deployment", replicas=replicas, template=template(cpu=cpu))


def job(**spec):
    return workload("batch/v1", "Job", template=template(**spec))


@pytest.mark.parametrize(
    ("written", "old", "user", "is_stamped"),
    [
        (deployment(), None, SUE, True),
        (deployment(replicas=2), deployment(), SUE, False),
        (deployment(cpu="2"), deployment(), SUE, True),
        (job(nodeSelector={"a": "b"}), job(), SUE, False),
        (job(), None, CONTROLLER, False),
    ],
)
def test_a_template_is_stamped_where_that_restarts_nothing(written, old, user, is_stamped):
    assert changes(written, policy(), user, old).keys() == ({STAMP} if is_stamped else set())


@pytest.mark.parametrize(("affinity", "touched"), [(PINNED, False), (None, True), (AVOIDS, True)])
def test_claiming_a_daemon_set_as_owner_does_not_skip_the_rules(affinity, touched):
    written = marked_pod(affinity=affinity)
    written["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "d"}]
    assert bool(changes(written, policy())) is touched


@pytest.mark.parametrize(
    ("namespace", "affinity", "trusted"),
    [
        ("team", None, True),
        ("kube-system", None, False),
        ("team", PINNED, False),
        ("team", AVOIDS, True),
        ("team", MAY_ROAM, True),
    ],
)
def test_a_stamp_is_trusted_only_where_it_was_checked(namespace, affinity, trusted):
    written = marked_pod(affinity=affinity)
    written["metadata"]["namespace"] = namespace
    assert Reach().trusts(msgspec.convert(written, schema.Pod)) is trusted


@pytest.mark.parametrize(
    ("name", "stored", "allowed"),
    [
        ("yunikorn-configs", {}, False),
        ("yunikorn-configs", None, True),
        ("another", {}, True),
        ("yunikorn-defaults", {"yunikorn-configs": ConfigMap("c", {"queues.yaml": ""})}, True),
    ],
)
def test_a_bad_queue_file_is_refused_if_it_would_be_read(name, stored, allowed):
    written = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
    written["data"] = {"queues.yaml": "partitions: 7"}
    assert answer(written, policy(config_maps=stored), mutating=False)["allowed"] is allowed


@pytest.mark.parametrize("authenticated", [False, True])
def test_only_the_api_server_is_quoted_a_stored_queue_file(authenticated):
    name = "yunikorn-configs"
    text = "partitions: [{name: default, queues: [{name: a, resources: {max: {vcore: 8x1}}}]}]"
    stored = {name: ConfigMap(name, {"queues.yaml": text})}
    under = policy(config_maps=stored, reach=Reach(authenticated=authenticated))
    written = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "yunikorn-defaults"}}
    assert ("8x1" in answer(written, under, mutating=False)["status"]["message"]) is authenticated


@pytest.mark.parametrize("body", [b"", b"{}", b'{"request": {"uid": 1}}', b"\xff"])
def test_anything_else_is_a_bad_request(body):
    with pytest.raises(BadRequest):
        read_request(body)


def test_a_template_keeps_its_stamp_even_if_a_controller_replaces_it():
    old = deployment()
    old["spec"]["template"]["metadata"]["annotations"] = {STAMP: '{"user": "sue"}'}
    assert changes(deployment(cpu="2"), policy(), CONTROLLER, old) == {STAMP: '{"user": "sue"}'}


@pytest.mark.parametrize(("cards", "is_stamped"), [("1", True), ("0", False)])
def test_a_template_whose_pods_will_be_taken_for_their_cards_is_stamped(cards, is_stamped):
    written = job(containers=[{"name": "c", "resources": {"limits": {"nvidia.com/gpu": cards}}}])
    found = changes(written, policy({}, reach=Reach(cards=True)))
    assert found.keys() == ({STAMP} if is_stamped else set())


def test_what_cannot_be_read_passes_the_routing_but_not_the_check():
    written = stamped("sue", "ml", "staff")
    written["spec"]["tolerations"] = "of a later Kubernetes"
    routed, checked = (answer(written, policy(), mutating=each) for each in (True, False))
    assert (routed["allowed"], "patch" in routed, checked["allowed"]) == (True, False, False)
    assert "tolerations" in routed["warnings"][0]
