"""The chart, installed by real Helm on a real API server. No kubelet runs its pods."""

import json
import subprocess
import tomllib
from pathlib import Path

import pytest

from berth.formats.objects.kinds import OBJECT_KINDS
from tests.support.binaries import binary
from tests.support.control_plane import Rejected, path_of
from tests.support.kueue_check import StandIn, admission_check, pod_set
from tests.support.kueue_objects import gpu_node
from tests.support.objects import pod
from tests.support.processes import wait_for
from tests.support.scheduler import Scheduler

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/berth"
HOME = "berth-system"
DEPLOYMENT = f"/apis/apps/v1/namespaces/{HOME}/deployments/berth"
SECRET = f"/api/v1/namespaces/{HOME}/secrets/berth"
BUDGET = f"/apis/policy/v1/namespaces/{HOME}/poddisruptionbudgets/berth"

POD_GROUPS = [
    f"scheduling.{api}/podgroups"
    for api in ("k8s.io", "run.ai", "sigs.k8s.io", "volcano.sh", "x-k8s.io")
]
WATCHED = [
    *("nodes", "namespaces", "pods", "scheduling.k8s.io/priorityclasses", "batch/jobs"),
    *(
        f"{group}/{kind.lower()}s".replace("sss", "sses").replace("ys", "ies").lstrip("/")
        for (group, kind), row in OBJECT_KINDS.items()
        if row.live
    ),
]
READS = {*(f"{verb} {kind}" for verb in ("list", "watch") for kind in WATCHED), "get pods"}
WRITES = {"create pods/binding", "patch pods/status", "create events.k8s.io/events"}
WRITES |= {"patch pods", "create pods/eviction", "patch scheduling.volcano.sh/podgroups"}
WRITES |= {"patch scheduling.sigs.k8s.io/podgroups"}
READS |= {f"{verb} configmaps volcano-scheduler-configmap" for verb in ("list", "watch")}
WRITES |= {f"patch {kind}/status" for kind in POD_GROUPS}
WRITES |= {"patch persistentvolumeclaims", "patch persistentvolumes"}
CLAIMS = "resource.k8s.io/resourceclaims"
WRITES |= {f"{verb} {CLAIMS}" for verb in ("get", "create", "patch", "update", "delete")}
WRITES |= {f"patch {CLAIMS}/status", f"patch {CLAIMS}/binding", "get resource.k8s.io/deviceclasses"}
LEASE = {f"{verb} coordination.k8s.io/leases berth" for verb in ("get", "create", "update")}
USAGE = {
    f"{verb} configmaps berth-usage{month}"
    for verb in ("get", "create", "patch")
    for month in ("", *(f"-{n:02}" for n in range(1, 13)))
}
QUEUE_FILES = {
    f"{verb} configmaps yunikorn-{name}"
    for verb in ("list", "watch")
    for name in ("configs", "defaults")
}


@pytest.fixture
def install(cluster, helm):
    def run(**values):
        helm("upgrade", "--install", "berth", CHART, **values)
        return cluster.api.get(DEPLOYMENT)["spec"]

    return run


def rights(cluster, where, account="berth"):
    """What the account may do in a namespace, as the API server itself sums it up."""
    kubeconfig = cluster.write_kubeconfig(
        {"token": cluster.token, "as": f"system:serviceaccount:{HOME}:{account}"}
    )
    path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
    review = subprocess.check_output(
        [binary("kubectl"), f"--kubeconfig={kubeconfig}", "create", "--raw", path, "-f", "-"],
        input=json.dumps({"spec": {"namespace": where}}).encode(),
    )
    return {
        f"{verb} {f'{group}/{resource}'.lstrip('/')} {name}".strip()
        for rule in json.loads(review)["status"]["resourceRules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [""])
    }


@pytest.mark.parametrize(
    ("shadow", "anywhere", "at_home"),
    [(False, READS | WRITES, LEASE | USAGE), (True, READS, set())],
)
def test_it_has_these_rights_and_no_others(cluster, install, shadow, anywhere, at_home):
    install(scheduler={"shadow": shadow})
    everyones = rights(cluster, HOME, account="nobody")
    assert rights(cluster, "default") - everyones == anywhere
    assert rights(cluster, HOME) - everyones == anywhere | at_home | QUEUE_FILES


def test_the_rights_to_evict_and_to_create_pods_follow_the_values(cluster, install):
    install(scheduler={"preemption": "report", "autoscaler": True})
    granted = rights(cluster, "default")
    assert {"create pods", "delete pods"} <= granted
    assert "create pods/eviction" not in granted


def test_only_in_hamis_place_may_it_patch_nodes(cluster, install):
    install()
    before = rights(cluster, "default")
    deployment = install(hami={"enabled": True}, webhook={"enabled": True})
    (container,) = deployment["template"]["spec"]["containers"]
    flags = {"--hami-config=kube-system/hami-scheduler-device", "--webhook-cards"}
    assert flags <= set(container["args"])
    added = wait_for("the new rights", lambda: rights(cluster, "default") - before)
    assert added == {"get nodes", "patch nodes", "get configmaps hami-scheduler-device"}


def test_its_pods_pass_the_restricted_profile_and_are_found(cluster, install):
    deployment = install()
    template = deployment["template"]
    template["metadata"]["name"] = "berth-0"
    created = cluster.api.request("POST", f"/api/v1/namespaces/{HOME}/pods", template)
    with pytest.raises(Rejected, match="violates PodSecurity"):
        cluster.api.create(pod("ordinary", namespace=HOME))

    (container,) = created["spec"]["containers"]
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert (deployment["replicas"], container["image"]) == (2, f"berth:{version}")
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert created["spec"]["schedulerName"] == "default-scheduler", "it cannot place itself"
    labels = created["metadata"]["labels"].items()
    service = cluster.api.get(f"/api/v1/namespaces/{HOME}/services/berth")
    assert service["spec"]["selector"].items() <= labels
    assert cluster.api.get(BUDGET)["spec"]["selector"]["matchLabels"].items() <= labels


def test_an_upgrade_keeps_the_token_and_applies_every_value(cluster, install):
    install()
    token = cluster.api.get(SECRET)["data"]
    own_pods = {
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
    }
    deployment = install(
        scheduler={"shadow": True, "names": ["a", "b"], "namespaces": ["x", "y"]},
        image={"repository": "none.invalid/berth", "tag": "1", "pullSecrets": ["pull"]},
        podAnnotations={"a": "1"},
        **own_pods,
    )
    spec = deployment["template"]["spec"]
    (container,) = spec["containers"]
    flags = {"--shadow", "--scheduler-name=a", "--scheduler-name=b", "--namespaces=x,y"}
    assert flags <= set(container["args"])
    assert {key: spec[key] for key in own_pods} == own_pods
    assert (container["image"], spec["imagePullSecrets"]) == (
        "none.invalid/berth:1",
        [{"name": "pull"}],
    )
    assert deployment["template"]["metadata"]["annotations"] == {"a": "1"}
    assert (deployment["replicas"], cluster.api.find(BUDGET)) == (1, None)
    assert cluster.api.get(SECRET)["data"] == token


def test_an_upgrade_keeps_the_webhooks_certificate(cluster, install):
    def certificates():
        api = "/apis/admissionregistration.k8s.io/v1"
        authorities = {
            hook["clientConfig"]["caBundle"]
            for kind in ("mutating", "validating")
            for hook in cluster.api.get(f"{api}/{kind}webhookconfigurations/berth.{HOME}")[
                "webhooks"
            ]
        }
        return authorities, cluster.api.get(f"{SECRET}-webhook")["data"]

    install(webhook={"enabled": True})
    before = authorities, secret = certificates()
    assert authorities == {secret["ca.crt"]}
    install(webhook={"enabled": True, "skipNamespaces": ["a"]})
    assert certificates() == before


def test_the_token_may_come_from_another_secret(cluster, install):
    (volume,) = install(token={"existingSecret": "mine"})["template"]["spec"]["volumes"]
    assert (volume["secret"]["secretName"], cluster.api.find(SECRET)) == ("mine", None)


@pytest.mark.parametrize("scheduler", [{"shadw": True}, {"shadow": "true"}, {"names": []}])
def test_a_mistyped_value_installs_nothing(cluster, install, scheduler):
    with pytest.raises(RuntimeError, match=next(iter(scheduler))):
        install(scheduler=scheduler)
    assert cluster.api.find(DEPLOYMENT) is None


def test_certificates_reach_the_pods_and_the_probes_follow(cluster, install):
    values = {"tls": {"existingSecret": "own"}, "webhook": {"enabled": True, "clientCA": "a\nb"}}
    spec = install(**values)["template"]["spec"]
    (container,), volumes = spec["containers"], {each["name"]: each for each in spec["volumes"]}
    assert "--tls=/etc/berth-tls" in container["args"]
    assert container["readinessProbe"]["httpGet"]["scheme"] == "HTTPS"
    assert volumes["tls"]["secret"]["secretName"] == "own"
    name = volumes["webhook"]["projected"]["sources"][1]["configMap"]["name"]
    stored = cluster.api.get(f"/api/v1/namespaces/{HOME}/configmaps/{name}")
    assert stored["data"] == {"client-ca.crt": "a\nb"}


def test_routing_can_be_made_to_fail_closed(cluster, install):
    install(webhook={"enabled": True, "failurePolicy": "Fail"})

    def is_refused():
        try:
            cluster.api.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", pod("a"))
        except Rejected as error:
            return "failed calling webhook" in str(error)
        return False

    wait_for("the refusal", is_refused)


def test_its_account_may_answer_the_admission_check_that_it_creates(cluster, install):
    version = "v1beta1"
    kueue = StandIn(cluster, version)
    install(kueue={"enabled": True, "timeout": "5m"})
    check = cluster.api.get(path_of(admission_check(version)))
    assert check["spec"] == {"controllerName": "berth/capacity"}
    assert check["metadata"]["annotations"]["berth/timeout"] == "5m"
    cluster.api.create(gpu_node("n1"))
    kueue.submit("job", pod_set())
    kubeconfig = cluster.write_kubeconfig({"token": cluster.account_token(HOME, "berth")})
    with Scheduler(cluster, f"--lease-namespace={HOME}", kubeconfig=kubeconfig) as berth:
        assert kueue.answer("job")["state"] == "Ready"
        wait_for("the check to be active", lambda: kueue.is_active(check))
        assert [
            it for it in berth.logged("cannot follow") if "configmaps" not in it["message"]
        ] == []
