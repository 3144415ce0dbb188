import json

import msgspec
import pytest

from berth.formats.gangs.conventions import read_reservation
from berth.formats.kubernetes import schema
from berth.formats.objects.abridge import abridge
from berth.model.gangs import MOST_PLACEHOLDERS
from tests.support.manifests import container, loaded_from, marked_pod, pods_of, read_stored

Y = "yunikorn.apache.org/"
DRIVER = {"name": "driver", "minMember": 1, "minResource": {"cpu": "1"}}
EXECUTORS = {"name": "executor", "minMember": 4, "minResource": {"cpu": 2, "memory": "1Gi"}}


def member(groups=(DRIVER, EXECUTORS), parameters=None, name="p", role="driver", **fields):
    annotations = {
        Y + "task-groups": groups if isinstance(groups, str | None) else json.dumps(groups),
        Y + "task-group-name": role,
        Y + "schedulingPolicyParameters": parameters,
    }
    return marked_pod(name, {"applicationId": "pi"}, annotations, **fields)


def test_a_pod_that_only_names_its_group_joins_the_one_that_describes_them():
    driver, executor = pods_of(member(), member(None, name="e", role="executor"))
    gang = driver.membership.declared
    assert (gang.name, gang.minimum) == ("application/pi", 5)
    assert [(role.name, role.minimum) for role in gang.roles] == [("driver", 1), ("executor", 4)]
    joined = executor.membership
    assert (joined.gang, joined.role, joined.declared) == (gang.name, "executor", None)
    assert joined.optional


def test_a_template_is_the_demand_of_the_pod_that_it_describes():
    own_kind = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"applicationId": "pi"}}}
    rules = {
        "nodeSelector": {"pool": "a"},
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "affinity": {"podAffinity": {schema.REQUIRED: [own_kind]}},
        "topologySpreadConstraints": [
            {"maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule"}
        ],
    }
    written = member([EXECUTORS | rules | {"labels": {"a": "b"}}], role="executor", **rules)
    written["metadata"]["labels"] |= {"a": "b", Y + "app-id": "pi"}
    written["spec"]["containers"] = [container(requests=EXECUTORS["minResource"])]
    pod = read_stored(written)
    [role] = pod.membership.declared.roles
    assert role.template is pod.demand
    assert role.topology == pod.membership.topology
    assert role.topology[0].key == "zone"


@pytest.mark.parametrize(
    ("parameters", "style", "timeout", "warnings"),
    [
        (None, "Soft", 900, 0),
        ("placeholderTimeoutInSeconds=60 gangSchedulingStyle=Hard", "Hard", 60, 0),
        ("gangSchedulingStyle=hard", "Soft", 900, 1),
        ("placeholderTimeoutInSeconds=0 timeout", "Soft", 900, 2),
    ],
)
def test_parameters(parameters, style, timeout, warnings):
    pod = read_stored(member(parameters=parameters))
    gang = pod.membership.declared
    assert (gang.style, gang.timeout, len(pod.warnings)) == (style, timeout, warnings)


def test_keys_may_have_any_case():
    pod = read_stored(member([{"Name": "a", "MINMEMBER": 2, "minresource": {}}]))
    assert pod.membership.declared.minimum == 2


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ("[{", "truncated"),
        ('{"name": "a"}', "Expected array"),
        ("[" * 5000, "Expected object"),
        ([DRIVER | {"minMember": 0}], "minMember"),
        ([{"name": "a", "minMember": 1}], "minResource"),
        ([DRIVER | {"minResource": {"cpu": "lots"}}], "not a quantity"),
        ([DRIVER | {"minResource": {"cpu": "-1"}}], "negative"),
        ([DRIVER, DRIVER], 'two groups are named "driver"'),
    ],
)
def test_malformed_groups_give_a_warning_and_an_ordinary_pod(groups, cause):
    loaded, [pod] = loaded_from(member(groups))
    assert (pod.membership, pod.obstacles) == (None, ())
    assert cause in pod.warnings[0]
    assert [warning.endswith(pod.warnings[0]) for warning in loaded.warnings] == [True]


def test_too_many_members_are_refused():
    [refusal] = read_stored(member([DRIVER | {"minMember": MOST_PLACEHOLDERS + 1}])).obstacles
    assert (refusal.code, refusal.final) == ("GangTooLarge", True)


def test_members_share_one_gang_which_counts_those_that_succeeded():
    done = member(name="done", status={"phase": "Succeeded"})
    assert pods_of(member(), done)[0].membership.declared.succeeded == 1
    one, other = pods_of(member(), member(name="q"))
    assert one.membership is other.membership


def test_a_snapshot_keeps_the_gang_and_drops_its_other_annotations():
    written = member([DRIVER | {"annotations": {"token": "secret"}}], "gangSchedulingStyle=Hard")
    short = abridge(msgspec.convert(written, schema.Pod))
    assert "secret" not in json.dumps(short)
    assert read_stored(short) == read_stored(written)


def test_a_note_of_more_than_20000_places_is_ignored():
    def note(allocations):
        listed = [["a", "n1", allocations - 1], ["b", "n2", 1]]
        return read_reservation(json.dumps({"version": 1, "deadline": 0, "seats": listed}))

    assert note(20_000).places == (("a", "n1", 19_999), ("b", "n2", 1))
    assert note(20_001) is None
