"""Placement rules, from a queue file to a path or a refusal."""

from typing import NamedTuple

import pytest

from berth.formats.yunikorn.reader import read_text
from berth.model.frozen import FrozenMap
from berth.model.queues import RECOVERY_QUEUE, NamespaceQuota, QueueSpec, User
from berth.queues.placement import Request, dynamic_spec, place
from tests.support.queue_files import specs, tree

BOB = User("bob", ("dev",))
QUEUES = """
    {name: a, submitacl: '*'},
    {name: locked},
    {name: old, submitacl: '*'},
    {name: gone, parent: true, submitacl: '*'},
    {name: teams, parent: true, submitacl: ' dev', queues: [{name: ml}]},
"""
DRAINING = ("root.old", "root.gone")
TEAMS = "parent: {name: fixed, value: teams}"
THEN_A = ", {name: fixed, value: a}"
CREATE = "{name: provided, create: true}"


class Queue(NamedTuple):
    spec: QueueSpec
    draining: bool


def placed(rules, queues=QUEUES, root="", **request):
    config = read_text(tree(queues, root=root, rules=rules)).config
    known = {spec.path: Queue(spec, spec.path in DRAINING) for spec in config.root.walk()}
    return place(config.rules, Request(**{"user": BOB, "namespace": "ns"} | request), known.get)


def only(whom):
    return f"{{name: fixed, value: teams.ml, filter: {{{whom}}}}}{THEN_A}"


@pytest.mark.parametrize(
    ("rules", "request_", "path"),
    [
        ("", {"queue": "A"}, "root.a"),
        ("", {"queue": "root.teams.ml"}, "root.teams.ml"),
        (CREATE, {"queue": "root.teams.x.y"}, "root.teams.x.y"),
        (f"{{name: provided, {TEAMS}}}", {"queue": "ml"}, "root.teams.ml"),
        (f"{{name: provided, {TEAMS}}}", {"queue": "root.a"}, "root.a"),
        (
            f"{{name: User, create: true, {TEAMS}}}",
            {"user": User("J.Doe", ("dev",))},
            "root.teams.j_dot_doe",
        ),
        (f"{{name: tag, value: Namespace, create: true, {TEAMS}}}", {}, "root.teams.ns"),
        (
            "{name: user, create: true, parent: {name: tag, value: namespace.parentqueue}}",
            {"parent_queue": "root.teams"},
            "root.teams.bob",
        ),
        *(
            ("{name: provided}" + THEN_A, {"queue": queue}, "root.a")
            for queue in ("", "missing", "teams", "locked", "old", "teams.ml")
        ),
        (only("users: [bob]"), {}, "root.teams.ml"),
        (only("users: [bo]"), {}, "root.a"),
        (only("users: [o+]"), {}, "root.teams.ml"),
        (only("users: [o+, sue]"), {}, "root.a"),
        (only("users: [sue], groups: ['^[[:lower:]]{3}$']"), {}, "root.teams.ml"),
        (only("users: ['(a+)+$']"), {"user": User("a" * 5000 + "!", ("dev",))}, "root.a"),
        (only("type: deny, groups: [dev]"), {}, "root.a"),
        (only("type: Deny, groups: [dev]"), {}, "root.teams.ml"),
        (only("type: deny"), {}, "root.a"),
        ("", {"queue": "a", "bound": True}, "root.a"),
        ("", {"queue": "locked", "bound": True}, RECOVERY_QUEUE),
        ("", {"queue": "not a name", "bound": True}, RECOVERY_QUEUE),
    ],
)
def test_the_first_usable_result_wins(rules, request_, path):
    assert placed(rules, **request_) == path


@pytest.mark.parametrize(
    ("rule", "queue", "why"),
    [
        (CREATE, "a b", "'a b' cannot name a queue"),
        (CREATE, "root.a.b", "as root.a is a leaf"),
        (CREATE, "root.gone.b", "as root.gone is being removed"),
        (CREATE, "root.@Recovery@", "is reserved"),
        (CREATE, "root" + ".x" * 100, "deeper than the limit"),
        ("{name: user, parent: {name: provided}}", "a", "gives root.a, which is a leaf"),
        ("{name: fixed, value: rooted, create: true}", "", "rooted is not below root"),
    ],
)
def test_a_queue_that_cannot_be_stops_the_search(rule, queue, why):
    assert why in placed(rule + THEN_A, root="submitacl: '*'", queue=queue).message


def test_a_refusal_says_what_each_rule_did():
    rules = (
        "{name: provided}, {name: user}, {name: fixed, value: locked},"
        "{name: user, parent: {name: tag, value: namespace.parentqueue}}"
    )
    refusal = placed(rules)
    assert (refusal.code, refusal.final) == ("ApplicationRejected", True)
    assert refusal.message.split("; ") == [
        "no queue takes it: rule 1 (provided): the pod names no queue",
        "rule 2 (user): root.bob does not exist and create is off",
        'rule 3 (fixed): no ACL admits the user "bob" to root.locked',
        'rule 4 (user): parent rule (tag): the tag "namespace.parentqueue" is not set',
        "there is no root.default to fall back on",
    ]


def test_root_default_is_the_last_resort_of_unbound_pods_that_it_admits():
    queues = "{name: default, submitacl: bob}"
    assert placed("", queues) == "root.default"
    assert placed("", queues, bound=True) == RECOVERY_QUEUE
    assert "as a last resort, no ACL admits" in placed("", queues, user=User("sue")).message


TEMPLATED = tree(
    "{name: p, parent: true}",
    root="""properties: {application.sort.policy: fair},
        childtemplate: {maxapplications: 3, properties: {priority.offset: 5, empty: ''},
                        resources: {max: {vcore: 4}, guaranteed: {vcore: 1}}}""",
)


def test_a_created_leaf_takes_the_nearest_template_and_inherits_no_properties():
    between = dynamic_spec(specs(TEMPLATED)["root.p"], "X", is_parent=True)
    leaf = dynamic_spec(between, "y", is_parent=False)
    assert (between.maximum, between.max_applications) == ({}, 0)
    assert (leaf.path, leaf.managed, leaf.max_applications) == ("root.p.x.y", False, 3)
    assert (leaf.guaranteed, leaf.maximum) == ({"cpu": 1000}, {"cpu": 4000})
    assert leaf.properties == {"priority.offset": "5"}
    assert (leaf.settings.priority_offset, leaf.settings.sort_policy) == (5, "fifo")


@pytest.mark.parametrize(
    ("name", "quota", "bounds"),
    [
        ("x", NamespaceQuota(max_applications=9), ({"cpu": 1000}, {"cpu": 4000}, 9)),
        ("x", NamespaceQuota(maximum=FrozenMap({"pods": 2})), ({}, {"pods": 2}, 3)),
        ("x", NamespaceQuota(guaranteed=FrozenMap({"pods": 2})), ({"pods": 2}, {}, 3)),
        ("@recovery@", NamespaceQuota(max_applications=9), ({}, {}, 0)),
    ],
)
def test_a_namespaces_annotations_replace_the_templates_bounds(name, quota, bounds):
    leaf = dynamic_spec(specs(TEMPLATED)["root"], name, False, quota)
    assert (leaf.guaranteed, leaf.maximum, leaf.max_applications) == bounds
