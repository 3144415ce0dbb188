"""The doctor's rules, on what the chart renders and on made-up surveys. No server is needed."""

import json

import msgspec
import pytest

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.version import ServerVersion
from berth.formats.kueue.shapes import AdmissionCheck
from berth.formats.objects.kinds import OBJECT_KINDS
from berth.kube.doctor.conflicts import conflicts
from berth.kube.doctor.rights import Scheduler, needed
from berth.kube.doctor.survey import Program, Survey, Webhooks
from tests.charts.test_doctor import shared_node
from tests.support.control_plane import path_of
from tests.support.installed import HOME, from_chart, rendered
from tests.support.kueue_check import admission_check
from tests.support.objects import namespace, pod

NAMES = ["berth", "volcano", "kai-scheduler", "koord-scheduler"]
EVERYTHING = (
    *(f"scheduler.names={json.dumps(NAMES)}", "scheduler.autoscaler=true"),
    *("hami.enabled=true", "kueue.enabled=true"),
)


def decoded(shape, *documents):
    return [msgspec.convert(each, shape) for each in documents]


def survey(**found):
    version = msgspec.convert({"gitVersion": "v1.37.3"}, ServerVersion)
    return Survey(version, set(), **{"nodes": decoded(schema.Node, shared_node())} | found)


def berth(name, *flags):
    spec = {"template": {"spec": {"containers": [{"args": [f"--lease-name={name}", *flags]}]}}}
    return Scheduler(*decoded(Program, {"metadata": {"name": name}, "spec": spec}))


def test_the_rights_that_it_asks_about_are_those_of_the_chart():
    def plural(kind):
        return path_of({"apiVersion": "v1", "kind": kind, "metadata": {"name": ""}}).split("/")[-2]

    served = {key: plural(key[1]) for key, kind in OBJECT_KINDS.items() if kind.live}
    [deployed] = decoded(Program, from_chart("Deployment", *EVERYTHING))
    cluster = survey(checks=decoded(AdmissionCheck, admission_check()))
    assert deployed.namespace == HOME
    asked = {
        (verb, row.group, resource, row.name)
        for verb, resource, row in needed(Scheduler(deployed), served, cluster)
    }
    granted = {
        (verb, group, resource, name)
        for role in rendered(*EVERYTHING)
        for rule in role.get("rules", ())
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [""])
    }
    assert asked == granted


def test_no_right_to_lock_nodes_is_needed_away_from_shared_cards():
    def locks(*flags):
        rows = needed(berth("one", *flags), {}, survey())
        return ("patch", "nodes") in {row[:2] for row in rows}

    assert (locks(), locks("--node-selector=pool=other")) == (True, False)


@pytest.mark.parametrize(
    ("one", "other", "codes"),
    [
        ("--namespaces=a,b", "--namespaces=b --node-selector=no", ["SchedulerName"]),
        ("--namespaces=a", "--namespaces=b --node-selector=no", []),
        ("--scheduler-name=a", "--scheduler-name=b", ["Shares"]),
        ("--scheduler-name=a", "--scheduler-name=b --lease-name=one", ["Lease"]),
        ("--scheduler-name=a", "--scheduler-name=a --lease-name=one", []),
        ("--scheduler-name=a", "--scheduler-name=a --shadow", []),
    ],
)
def test_two_berths(one, other, codes):
    both = [berth("one", *one.split()), berth("other", *other.split())]
    assert [each.code for each in conflicts(survey(), both)] == codes


@pytest.mark.parametrize(("where", "codes"), [("open", ["Webhook"]), ("excluded", [])])
def test_another_webhook_conflicts_only_where_it_reaches_berths_pods(where, codes):
    rule = {"key": "hami.io/webhook", "operator": "NotIn", "values": ["ignore"]}
    hooks = [{"namespaceSelector": {"matchExpressions": [rule]}}]
    spaces = namespace("open"), namespace("excluded", labels={"hami.io/webhook": "ignore"})
    cluster = survey(
        webhooks=decoded(Webhooks, {"metadata": {"name": "hami-webhook"}, "webhooks": hooks}),
        namespaces=decoded(schema.Namespace, *spaces),
        pods=decoded(schema.Pod, pod("p", namespace=where)),
    )
    assert [each.code for each in conflicts(cluster, [berth("one")])] == codes
