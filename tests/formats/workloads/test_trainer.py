"""The pods of a TrainJob, from its runtime and its changes to that."""

import pytest

from berth import InputError
from tests.support.command import run
from tests.support.manifests import loaded_from, workload

API = "trainer.kubeflow.org/v1alpha1"
TWO_CPUS = {"requests": {"cpu": "2"}}


def replicated(name, pod, labels=None):
    job = {"metadata": {"labels": labels}, "spec": {"template": {"spec": pod}}}
    return {"name": name, "template": job}


def job(name="node", container="node", step="trainer"):
    resources = {"requests": {"cpu": "1", "memory": "1Ki"}}
    pod = {"containers": [{"name": container, "resources": resources}]}
    return replicated(name, pod, {"trainer.kubeflow.org/trainjob-ancestor-step": step})


def runtime(*jobs, **policy):
    template = {"spec": {"replicatedJobs": list(jobs) or None}}
    return workload(API, "ClusterTrainingRuntime", "torch", mlPolicy=policy, template=template)


def train_job(*patched, **trainer):
    patch = {"template": {"spec": {"replicatedJobs": list(patched)}}}
    patches = [{"manager": "lab", "trainingRuntimeSpec": patch}] if patched else None
    named = {"name": "torch"}
    return workload(API, "TrainJob", "t", runtimeRef=named, trainer=trainer, runtimePatches=patches)


def cpus(*objects):
    return {pod.name: pod.demand.resources["cpu"] // 1000 for pod in loaded_from(*objects)[1]}


@pytest.mark.parametrize(("trainer", "count"), [({}, 2), ({"numNodes": 3}, 3)])
def test_the_job_sizes_its_runtime(trainer, count):
    assert len(cpus(runtime(job(), numNodes=2), train_job(**trainer))) == count


@pytest.mark.parametrize("nodes", [1, 3])
def test_nodes_that_the_replicas_cannot_share_are_refused(nodes):
    with pytest.raises(InputError, match=f"has {nodes} nodes, which the 2 replicas"):
        cpus(runtime(job() | {"replicas": 2}, numNodes=2), train_job(numNodes=nodes))


def test_resources_go_to_the_container_that_trains():
    jobs = job("data", step="dataset-initializer"), job(), job("other", container="main")
    found = cpus(runtime(*jobs), train_job(resourcesPerNode=TWO_CPUS))
    assert found == {"t-data-0-0": 1, "t-node-0-0": 2, "t-other-0-0": 1}


@pytest.mark.parametrize(("trains", "launcher", "workers"), [(False, 1, 3), (True, 2, 2)])
def test_an_mpi_launcher_may_count_as_a_node(trains, launcher, workers):
    mpi = runtime(job("launcher"), job(step=""), mpi={"runLauncherAsNode": trains})
    found = cpus(mpi, train_job(numNodes=3, resourcesPerNode=TWO_CPUS))
    assert found == {"t-launcher-0-0": launcher} | {f"t-node-0-{n}": 2 for n in range(workers)}


def test_a_patch_changes_only_what_it_names():
    patch = replicated("node", {"schedulerName": "berth", "containers": [{"name": "node"}]})
    _, pods = loaded_from(runtime(job("data", step=""), job()), train_job(patch))
    found = {pod.name: (pod.scheduler == "berth", pod.demand.resources["cpu"]) for pod in pods}
    assert found == {"t-data-0-0": (False, 1000), "t-node-0-0": (True, 1000)}


@pytest.mark.parametrize(
    ("jobs", "patch", "lacking"),
    [
        ([], {"name": "node"}, 'replicated job "node"'),
        ([job()], {"name": "nod"}, 'replicated job "nod"'),
        ([job()], {"template": {}}, 'replicated job ""'),
        ([job()], replicated("node", {"containers": [{"name": "x"}]}), 'container "x"'),
    ],
)
def test_a_patch_for_what_the_runtime_lacks_is_refused(jobs, patch, lacking):
    result = run("plan", "-", given=[runtime(*jobs), train_job(patch)])
    assert result.exit_code == 2
    assert f'TrainJob "t" patches the {lacking}' in result.output
