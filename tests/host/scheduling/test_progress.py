"""Random Jobs and failures, judged by Berth and by Kubernetes' own Job controller."""

import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from berth.host.jobs.values import CallerContext, JobRef, Outcome
from berth.host.manifests.reader import read_jobs
from berth.host.scheduling.progress import FailedAttempt, JobProgress
from tests.host.manifests.test_apply import container, indexed, job, pod
from tests.host.manifests.test_job_policy import DISRUPTED, exits, failing, succeeding
from tests.support.control_plane import path_of
from tests.support.processes import wait_for

JOBS = int(os.environ.get("BERTH_TEST_JOBS", "8"))
SIZE = 3
NAMES = "main", "other"
LONG_AGO = "2020-01-01T00:00:00Z"
"""A pod that ended then is replaced without a pause."""


def random_job(name, chance):
    per_index = chance.random() < 0.6
    spec = indexed(SIZE, parallelism=SIZE)
    if per_index:
        spec |= {"backoffLimitPerIndex": chance.randrange(2)}
        spec |= {"maxFailedIndexes": chance.choice([None, 0, 1])}
    spec["backoffLimit"] = chance.choice([None, 1, 3])
    actions = ["FailJob", "Ignore", "Ignore", "Count", *["FailIndex"] * per_index]
    rules = [
        exits(
            chance.choice(actions),
            *sorted(chance.sample([1, 2, 3], chance.randint(1, 2))),
            operator=chance.choice(["In", "NotIn"]),
            containerName=chance.choice([None, *NAMES]),
        )
        for _ in range(chance.randrange(3))
    ]
    rules.insert(chance.randrange(3), {"action": chance.choice(actions), **DISRUPTED})
    if chance.random() < 0.6:
        indexes, count = chance.choice([("1", None), ("0,2", None), ("0-1", 1), (None, 2)])
        spec |= succeeding({"succeededIndexes": indexes, "succeededCount": count})
    made = job(name, pod("", *(container("true", it) for it in NAMES)), **spec, **failing(*rules))
    made["metadata"]["namespace"] = "default"
    return made


def end_pod(api, manifest, index, codes, disrupted):
    """As kubelet would. Returns once the controller has counted it."""
    name = manifest["metadata"]["name"]
    labels = f"job-name={name},batch.kubernetes.io/job-completion-index={index}"
    query = (
        f"/api/v1/namespaces/default/pods?labelSelector={labels}&fieldSelector=status.phase=Pending"
    )
    (active,) = wait_for("a pod", lambda: api.items(query))
    statuses = [
        {"name": it, "state": {"terminated": {"exitCode": code, "finishedAt": LONG_AGO}}}
        for it, code in zip(NAMES, codes, strict=True)
    ]
    status = {"phase": "Failed" if any(codes) else "Succeeded", "containerStatuses": statuses}
    status["conditions"] = [{"type": "DisruptionTarget", "status": "True"}] * disrupted
    path = f"/api/v1/namespaces/default/pods/{active['metadata']['name']}"
    api.patch(f"{path}/status", {"status": status})
    wait_for("the controller", lambda: not api.get(path)["metadata"].get("finalizers"))


def verdict(api, manifest):
    conditions = {
        each["type"] for each in api.get(path_of(manifest))["status"].get("conditions", ())
    }
    if "SuccessCriteriaMet" in conditions:
        return "succeeded"
    return "failed" if "FailureTarget" in conditions else None


def compare(api, seed):
    chance = random.Random(seed)
    manifest = random_job(f"j{seed}", chance)
    (new_job,), _ = read_jobs([manifest], CallerContext.here(), False)
    progress, left, has_failed = JobProgress(new_job.spec.policy, SIZE), list(range(SIZE)), False
    api.create(manifest)
    while left and not progress.is_over:
        assert verdict(api, manifest) is None, seed
        index, codes = chance.choice(left), [chance.choice([0, 0, 0, 0, 1, 2, 3]) for _ in NAMES]
        disrupted = any(codes) and chance.random() < 0.3
        end_pod(api, manifest, index, codes, disrupted)
        if not any(codes):
            progress.succeed(JobRef(1, index))
        elif progress.fail(JobRef(1, index), FailedAttempt(Outcome("failed", 1), codes, disrupted)):
            continue
        has_failed |= any(codes)
        left.remove(index)
    ours = progress.outcome.state if progress.outcome else "failed" if has_failed else "succeeded"
    assert wait_for(f"the end of job {seed}", lambda: verdict(api, manifest)) == ours, seed
    return ours


def test_a_job_ends_when_and_as_kubernetes_ends_it(cluster):
    flags = "--controllers=job", "--kube-api-qps=500", "--kube-api-burst=500"
    with cluster.component("kube-controller-manager", *flags), ThreadPoolExecutor(8) as pool:
        endings = Counter(pool.map(lambda seed: compare(cluster.api, seed), range(JOBS)))
    assert endings.keys() == {"succeeded", "failed"}
