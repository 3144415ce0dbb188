"""`berth doctor --cluster`, on releases of the chart beside the objects of other programs."""

import json
from pathlib import Path

import pytest

from tests.support import claims as c
from tests.support.command import run
from tests.support.control_plane import path_of
from tests.support.objects import custom_kind, node, pod
from tests.support.processes import wait_for
from tests.support.shares import GPU, REGISTER, card

CHART = Path(__file__).parents[2] / "charts/berth"


def doctor(cluster, *flags, user=None):
    return run("doctor", "--cluster", "--kubeconfig", cluster.write_kubeconfig(user), *flags)


def report(cluster, **user):
    return json.loads(doctor(cluster, "-o", "json", **user).stdout)


def deployment(name, image, replicas=1):
    labels = {"app": name}
    spec = {"containers": [{"name": "main", "image": image}]}
    template = {"metadata": {"labels": labels}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
    }


def shared_node():
    made = node("n1", resources={GPU: "10"})
    made["metadata"]["annotations"] = {REGISTER: json.dumps([card("GPU-0", index=0)])}
    return made


@pytest.mark.parametrize(
    "scheduler",
    [{}, {"shadow": True}, {"autoscaler": True, "preemption": "off", "compaction": "on"}],
)
def test_the_chart_gives_every_right_that_its_flags_need(cluster, helm, scheduler):
    cluster.api.create(shared_node())
    cluster.api.create(custom_kind("scheduling.volcano.sh", "v1beta1", "PodGroup"))
    helm("install", "berth", CHART, scheduler=scheduler, hami={"enabled": True})
    wait_for("the rights to count", lambda: doctor(cluster).exit_code == 0)
    assert doctor(cluster).stdout.startswith("0 missing rights, 0 conflicts")


def test_a_missing_right_is_named_with_its_purpose(cluster, helm):
    helm("install", "berth", CHART)
    wait_for("the rights to count", lambda: doctor(cluster).exit_code == 0)
    cluster.api.create(shared_node())
    found = report(cluster)
    assert {(it["verb"], it["resource"]) for it in found["missingRights"]} == {
        ("get", "nodes"),
        ("patch", "nodes"),
    }
    shown = doctor(cluster)
    assert shown.exit_code == 1
    assert "to lock a node for its device plugin" in shown.stdout


def test_what_is_installed_is_listed_and_what_conflicts_has_a_fix(cluster, helm):
    volcano = deployment("volcano-scheduler", "example.com/volcanosh/vc-scheduler:v1.13.0")
    hami = deployment("hami-scheduler", "example.com/projecthami/hami:v2.10.0@sha256:00")
    others = deployment("evict", "descheduler:v0.34.0"), deployment("off", "kueue:v0.19.2", 0)
    cluster.api.create_all([shared_node(), volcano, hami, *others, pod("lost", schedulerName="x")])
    c.create(cluster, c.resource_slice(c.gpus(1)), c.claimant("foreign", "c", nodeName="n1"))
    helm(
        "install", "berth", CHART, scheduler={"names": ["berth", "volcano"]}, hami={"enabled": True}
    )

    found = report(cluster)
    installed = {it["name"]: (it["version"], bool(it["followed"])) for it in found["installed"]}
    assert installed.pop("Kubernetes")[0] == cluster.api.get("/version")["gitVersion"]
    assert installed.pop("Berth")[1]
    assert installed == {
        "Volcano": ("v1.13.0", True),
        "HAMi": ("v2.10.0", True),
        "Descheduler": ("v0.34.0", False),
        "DRA driver gpu.example.com": (None, True),
        f"Device plugin {GPU}": (None, True),
        "HAMi's device plugins": (None, True),
    }
    assert [each["code"] for each in found["conflicts"]] == ["SchedulerName", "Claims", "Shares"]
    assert 'no scheduler has answered to "x" for 1 pod' in found["warnings"]

    for each in (volcano, hami):
        cluster.api.patch(path_of(each), {"spec": {"replicas": 0}})
    fenced = {"names": ["berth", "volcano"], "nodeSelector": "pool=berth"}
    helm("upgrade", "berth", CHART, scheduler=fenced, hami={"enabled": True})
    assert report(cluster)["conflicts"] == []


def test_a_user_with_few_rights_is_told_what_was_not_checked(cluster):
    user = cluster.user_with({"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]})
    found = report(cluster, user=user)
    assert "you may not list pods, so they were not checked" in found["warnings"]
    assert "; not checked: deployments" in doctor(cluster, user=user).stdout.splitlines()[0]
    assert {each["who"] for each in found["missingRights"]} == {"you"}
    missing = {(each["verb"], each["resource"]) for each in found["missingRights"]}
    assert ("watch", "nodes") in missing
    assert ("list", "nodes") not in missing
