"""Manifests as processes."""

import json

import pytest
from msgspec.structs import replace

from berth.host.client.connection import Client
from berth.host.ipc import protocol
from berth.host.jobs.values import CallerContext, JobPolicy, new_token
from berth.host.manifests.reader import read_jobs
from berth.host.scheduling.workstation import Workstation
from tests.support.processes import wait_for
from tests.support.workstation import CPUS

CLAIM = {
    "apiVersion": "resource.k8s.io/v1",
    "kind": "ResourceClaim",
    "metadata": {"name": "c"},
    "spec": {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "gpu"}}]}},
}
CLAIMED = {"name": "gpu", "resourceClaimName": "c"}
PROBE = {"exec": {"command": ["true"]}}
KAI = "kai.scheduler/"
OWN_GANG = {"schedulingPolicy": {"gang": {"minCount": 2}}}
DEVICE = {"name": "v", "devicePath": "/dev/v"}
IN_TIER = {"volcano.sh/network-topology-highest-tier": "1"}
QUEUES = {"partitions": [{"name": "default", "queues": [{"name": "root"}]}]}
CLONE = {
    "accessModes": ["ReadWriteOnce"],
    "resources": {"requests": {"storage": "1Gi"}},
    "dataSource": {"kind": "PersistentVolumeClaim", "name": "other"},
}


def container(script, name="main", **more):
    return {"name": name, "image": "busybox", "command": ["sh", "-c"], "args": [script], **more}


def pod(name, *containers, labels=None, **spec):
    metadata = {"name": name, "labels": labels or {}}
    spec = {"containers": containers, "restartPolicy": "Never", **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def job(name, template, **spec):
    template = {"metadata": {"labels": template["metadata"]["labels"]}, "spec": template["spec"]}
    spec = {"template": template, **spec}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def indexed(completions, **spec):
    return {"completions": completions, "completionMode": "Indexed", **spec}


def limited_to(memory):
    return {"requests": {"memory": "64Mi"}, "limits": {"memory": memory}}


def mounting(**source):
    mounts = [{"name": "v", "mountPath": "/v"}]
    return pod("p", container("true", volumeMounts=mounts), volumes=[{"name": "v", **source}])


def gang(size, script):
    member = pod("", container(script), labels={"scheduling.x-k8s.io/pod-group": "ring"})
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    group |= {"metadata": {"name": "ring"}, "spec": {"minMember": size}}
    return group, job("ring", member, parallelism=size, completions=size)


def apply(station, *objects):
    return station.berth("apply", "-f", "-", given="\n---\n".join(map(json.dumps, objects)))


def other(kind, name="x", version="v1", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


PLAIN = pod("p", container("true"))


def annotated(annotations):
    return PLAIN | {"metadata": {"name": "p", "annotations": annotations}}


def test_a_pod_runs_its_init_containers_and_then_the_others_together(station):
    env = [{"name": "WHO", "value": "a"}, {"name": "BOTH", "value": "$(WHO)b"}]
    sized = {"requests": {"cpu": "500m", "memory": "100Mi"}}
    first = container("echo $(BOTH) '$$(WHO)' > fifo", env=env, resources=sized)
    init = [container("mkfifo fifo", "init")]
    result = apply(station, pod("p", first, container("cat fifo", "other"), initContainers=init))
    assert "images are not used" in result.stderr
    number, name = result.stdout.split()
    assert (name, station.wait(number), station.log(number)) == ("p", 0, "ab $(WHO)\n")
    assert (station.row(number)["cpuCount"], station.row(number)["memoryBytes"]) == (1, 100 << 20)


def test_a_job_is_an_array(station):
    template = pod("", container("echo $JOB_COMPLETION_INDEX >> indices"))
    result = apply(station, job("j", template, completions=3, completionMode="Indexed"))
    assert station.wait(result.stdout.split()[0]) == 0
    assert station.words("indices") == ["0", "1", "2"]


def test_a_gang_starts_whole_or_not_at_all(station):
    blocker = station.hold("--cpus", 1)
    cores = int(station.json("doctor")["facts"]["machine"].split()[3])
    number = apply(station, *gang(cores, "echo $MASTER_PORT >> ports")).stdout.split()[0]
    assert (station.row(number)["state"], station.row(number)["tasks"]) == ("waiting", cores)
    station.release(blocker)
    assert station.wait(number) == 0
    assert station.words("ports") == station.words("ports")[:1] * cores


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        ([pod("p", {"name": "c", "image": "nginx"})], "has no `command`, and images are not used"),
        (gang(CPUS + 1, "true"), f"the gang of {CPUS + 1} with ring can never run"),
        (gang(2, "true")[1:], 'ring", which the input lacks'),
        ([pod("p", container("true", resources={"limits": {"a.io/fpga": 1}}))], "a.io/fpga"),
        ([pod("p", container("true", resources={"limits": {"nvidia.com/gpu": 1}}))], "no GPU"),
        (
            [CLAIM, pod("p", container("true"), resourceClaims=[CLAIMED])],
            "has resource claims, which need a cluster",
        ),
        ([pod("p", container("true")) | {"apiVersion": "a.io/v1", "kind": "Task"}], "Task cannot"),
        (
            [
                annotated({"gpu-fraction": "0.5"})
                | {"spec": PLAIN["spec"] | {"schedulerName": "kai-scheduler"}}
            ],
            "its fraction of a GPU cannot be",
        ),
        ([annotated({"gpu-fraction": "0.5"})], '"gpu-fraction" cannot be'),
        ([annotated({"pod-group-name": "g"})], 'kai/g", which the input lacks'),
        ([annotated({"gang.scheduling.koordinator.sh/groups": "[]"})], "group of gangs cannot be"),
        ([pod("p", container("true"), labels={f"{KAI}batch-min-member": "2"})], "gang of 2 cannot"),
        ([job("j", PLAIN, scheduling=OWN_GANG)], "spec.scheduling cannot be honoured"),
        ([pod("p", container("true", volumeDevices=[DEVICE]))], "has volumeDevices"),
        ([pod("p", container("true", resources={"requests": {"memory": "1Pi"}}))], "can never run"),
        ([mounting(hostPath={"path": "/", "type": "File"})], "type File, which / is not"),
        ([mounting(ephemeral={"volumeClaimTemplate": {"spec": CLONE}})], "has a dataSource"),
    ],
)
def test_a_fault_anywhere_queues_nothing(station, objects, said):
    result = apply(station, pod("good", container("sleep 99")), *objects)
    assert result.exit_code == 2
    assert said in result.stderr
    assert not station.json("queue")["jobs"]


def test_a_manifest_cannot_name_cards_that_it_was_not_given(station):
    env = [{"name": "CUDA_VISIBLE_DEVICES", "value": "0"}]
    result = apply(station, pod("p", container('echo "[$CUDA_VISIBLE_DEVICES]"', env=env)))
    number = result.stdout.split()[0]
    assert (station.wait(number), station.log(number)) == (0, "[]\n")


@pytest.mark.parametrize(
    ("manifest", "ignored"),
    [
        (pod("p", container("true"), labels={"queue": "root.a"}), 'its queue "root.a"'),
        (pod("p", container("true"), restartPolicy="Always"), "a restart after"),
        (
            pod("p", container("true", securityContext={"readOnlyRootFilesystem": True})),
            "its readOnlyRootFilesystem",
        ),
        *(
            (pod("p", container("true"), **{name: value}), f"its {name}")
            for name, value in {
                "hostname": "a",
                "subdomain": "a",
                "dnsConfig": {"searches": ["a"]},
                "terminationGracePeriodSeconds": 600,
            }.items()
        ),
        *(
            (pod("p", container("true", **{name: value})), f"its {name}")
            for name, value in {
                "tty": True,
                "livenessProbe": PROBE,
                "startupProbe": PROBE,
                "lifecycle": {"postStart": PROBE},
                "restartPolicy": "Never",
            }.items()
        ),
        *(
            (pod("p", container("true"), securityContext={name: value}), f"its {name}")
            for name, value in {"runAsUser": 4321, "supplementalGroups": [4321]}.items()
        ),
        (pod("p", container("true"), labels={f"{KAI}node-pool": "a"}), "KAI's node pool"),
        (
            pod("p", container("true")) | {"metadata": {"name": "p", "annotations": IN_TIER}},
            'its topology by "1"',
        ),
        (
            pod("p", container("true", resources=limited_to("1Pi"))),
            "its memory limit",
        ),
        (job("j", PLAIN, maxFailedIndexes=0), "its maxFailedIndexes"),
        (job("j", PLAIN, activeDeadlineSeconds=0), "its activeDeadlineSeconds"),
    ],
)
def test_what_has_no_effect_here_is_named(station, manifest, ignored):
    result = apply(station, manifest)
    assert f"runs without {ignored}" in result.stderr
    assert station.wait(result.stdout.split()[0]) == 0


@pytest.mark.parametrize(
    ("beside", "said"),
    [
        (job("later", PLAIN, suspend=True), "suspended"),
        (job("none", PLAIN, parallelism=0), "parallelism or completions is 0"),
        (other("Dashboard", version="a.io/v1", spec={}), "does not know this kind"),
        (other("ResourceQuota", spec={"hard": {"pods": "0"}}), "ResourceQuota is not applied"),
        (QUEUES, "queue file is not applied"),
        (
            other("ConfigMap", "yunikorn-configs", data={"queues.yaml": json.dumps(QUEUES)}),
            "queue file is not applied",
        ),
    ],
)
def test_an_object_that_is_left_out_is_named_once_and_the_rest_runs(
    station, tmp_path, beside, said
):
    (tmp_path / "queues.yaml").write_text(json.dumps(beside))
    (tmp_path / "pod.yaml").write_text(json.dumps(PLAIN))
    result = station.berth("apply", "-f", tmp_path)
    assert (result.stderr.count(said), result.stderr.count(str(tmp_path))) == (1, 1)
    number, _ = result.stdout.split()
    assert station.wait(number) == 0


@pytest.mark.parametrize(
    ("spec", "tries"),
    [
        ({"backoffLimitPerIndex": 1}, 2),
        ({"backoffLimitPerIndex": 0, "completionMode": "Indexed", "parallelism": 2}, 2),
    ],
)
def test_counts_that_only_the_api_server_would_reject_keep_their_meaning(station, spec, tries):
    number = submit(station, job("j", pod("", container("echo >> n$BERTH_JOB_ID; false")), **spec))
    assert station.wait(number) == 1
    assert len((station.folder / f"n{number}").read_text()) == tries


def new_job_of(station, manifest):
    (path := station.folder / "manifest.json").write_text(json.dumps(manifest))
    here = CallerContext.here()._replace(folder=bytes(station.folder))
    return read_jobs([path], here, False)[0][0]


def submit(station, manifest, delay=0):
    new_job = new_job_of(station, manifest)
    spec = replace(new_job.spec, policy=replace(new_job.spec.policy, first_delay=delay))
    request = protocol.Submit(new_token(), (replace(new_job, spec=spec),))
    return Client(station.home).ask(request, protocol.Accepted).jobs[0]


@pytest.mark.parametrize(
    ("manifest", "policy"),
    [
        (pod("p", container("true")), None),
        (pod("p", container("true"), restartPolicy=None), None),
        (pod("p", container("true"), restartPolicy="OnFailure"), JobPolicy()),
        (job("j", pod("", container("true"))), JobPolicy(6)),
        (job("j", pod("", container("true")), backoffLimit=0), JobPolicy(0)),
    ],
)
def test_what_is_retried(station, manifest, policy):
    assert new_job_of(station, manifest).spec.policy == policy


def test_the_delay_doubles_up_to_five_minutes():
    assert [JobPolicy().delay(n) for n in (1, 2, 5, 6, 10**6)] == [10, 20, 160, 300, 300]


def test_a_pod_is_restarted_until_it_succeeds(station):
    script = "echo try; echo >> tries; [ $(wc -l < tries) = 3 ]"
    number = submit(station, pod("p", container(script), restartPolicy="OnFailure"))
    assert (station.wait(number), station.log(number)) == (0, "try\n" * 3)


def test_each_index_may_have_retries_of_its_own(station):
    template = pod("", container("echo try; exit $JOB_COMPLETION_INDEX"))
    size = {"completions": 3, "completionMode": "Indexed"}
    number = submit(station, job("j", template, **size, backoffLimitPerIndex=1))
    assert station.wait(number) == 1
    assert [station.log(f"{number}.{n}").count("try") for n in range(3)] == [1, 2, 2]


def test_the_failure_that_passes_a_shared_limit_ends_the_job(station):
    template = pod("", container("echo try >> shared; exit 4"))
    number = submit(station, job("j", template, completions=9, backoffLimit=2))
    assert (station.wait(number), len(station.words("shared"))) == (4, 3)
    states = sorted(row["state"] for row in station.json("explain", number)["jobs"])
    assert states == ["cancelled"] * 8 + ["failed"]


def test_a_task_gives_up_its_room_between_attempts_and_says_why(station):
    manifest = job("j", pod("", container("exit 3")))
    number = submit(station, manifest, delay=300)
    wait_for("the failure", lambda: station.codes(number) == ["BackOff"])
    assert station.why(number).startswith("attempt 1 failed: exit status 3; the next")
    assert station.wait(station.submit("true", "--cpus", CPUS)) == 0
    station.berth("cancel", number)
    assert station.wait(number) == 143


def test_an_argument_may_name_the_index(station):
    script = "echo '$(JOB_COMPLETION_INDEX)' >> named"
    number = submit(station, job("j", pod("", container(script)), **indexed(2)))
    assert (station.wait(number), station.words("named")) == (0, ["0", "1"])


def test_a_container_may_use_memory_up_to_its_limit(station):
    result = apply(station, pod("p", container("true", resources=limited_to("200Mi"))))
    assert station.row(result.stdout.split()[0])["memoryBytes"] == 200 << 20


@pytest.mark.skipif(CPUS < 2, reason="a gang of two needs two CPUs")
def test_a_gang_that_could_never_start_with_its_limits_gets_its_requests(station):
    group, ring = gang(2, "true")
    most = Workstation.discover().memory * 2 // 3
    ring["spec"]["template"]["spec"]["containers"][0]["resources"] = limited_to(most)
    result = apply(station, group, ring)
    assert "ring runs without its memory limit" in result.stderr
    assert station.wait(number := result.stdout.split()[0]) == 0
    assert station.row(number)["memoryBytes"] == 64 << 20


def test_a_pod_has_its_own_grace_period(station):
    script = "trap 'sleep 1; echo saved; exit' TERM; touch trapped; sleep 99 & wait"
    manifest = pod("p", container(script), terminationGracePeriodSeconds=30)
    number = apply(station, manifest).stdout.split()[0]
    wait_for("the trap", (station.folder / "trapped").exists)
    station.berth("cancel", number)
    assert (station.wait(number), station.log(number)) == (143, "saved\n")


def test_a_size_limit_that_is_not_enforced_is_named(station):
    (path := station.folder / "m.json").write_text(json.dumps(mounting(emptyDir={"sizeLimit": 9})))
    [warning] = read_jobs([path], CallerContext.here(), False)[1]
    assert 'runs without the sizeLimit of "v"' in warning


@pytest.mark.skipif(CPUS < 2, reason="a gang of two needs two CPUs")
def test_a_gangs_last_member_does_not_wait_for_those_that_have_ended(station):
    group, ring = gang(2, "true")
    ring["spec"]["completions"] = 5
    assert station.wait(apply(station, group, ring).stdout.split()[0]) == 0
