"""Seeded jobs of every kind, and the controller that runs them.

A job's time runs only while all its pods do, and a gang's lost member is made again. So a gang that
is left partial stays so until the scheduler mends or evicts it.
"""

import itertools
import json
import time
from dataclasses import dataclass, field

from benchmarks.soak.judge import has_ended, is_leaving, label, name_of, node_of
from benchmarks.soak.nodes import ON_DEMAND, PINNED, RACK, unless_gone
from tests.support import claims, objects, shares, storage
from tests.support.control_plane import path_of
from tests.support.installed import YUNIKORN, annotated, queue, queue_file, queued
from tests.support.kueue_check import StandIn, admission_check

_SOON = {"preemption.delay": "2s"}
_OVER_TIME = {"berth.fair-share.half-life": "1h"}
_BUDGET = {"berth.budget.gpu-hours": "1/day", "berth.budget.when-spent": "preemptible"}
QUEUE_FILE = queue_file(
    queue(
        "research",
        guaranteed=70,
        most=90,
        properties=_OVER_TIME,
        queues=[
            queue("a", guaranteed=40, most=64, properties=_SOON),
            queue("b", guaranteed=30, most=48, properties=_SOON),
        ],
    ),
    queue("service", guaranteed=60, most=80, properties=_SOON),
    queue("spare", most=96, properties=_BUDGET),
)
LEAVES = ("root.research.a", "root.research.b", "root.service", "root.spare")

JOBS_A_SECOND = 4
MOST_JOBS = 60
WAVE = 100
"""After this many jobs another queue gets most of them, and must take its guarantee back."""
PATIENCE = 60
"""Seconds after which a job with no pod on a node is withdrawn."""
STYLES = {"lone": 16, "pod group": 3, "task group": 1, "driver first": 1, "kueue": 2}
NEEDS = {
    "nothing": 8,
    "share": 3,
    "cores": 2,
    "claim": 1,
    "template": 1,
    "volume": 2,
    "new volume": 1,
}


def _pick(random, weights):
    return random.choices(list(weights), list(weights.values()))[0]


@dataclass
class Job:
    name: str
    queue: str
    style: str
    need: str
    size: int
    cpus: int
    large: bool
    """It asks for more of what it needs."""
    seconds: float
    states_limit: bool
    pods: dict = field(default_factory=dict)
    """By name, each as it was last seen."""
    made: int = 0
    marks: dict = field(default_factory=dict)
    """The annotations that the admission check gave its pods."""
    idle_since: float = field(default_factory=time.monotonic)
    whole_since: float | None = None

    @classmethod
    def draw(cls, number, random):
        busy = LEAVES[number // WAVE % len(LEAVES)]
        leaf = busy if random.random() < 0.5 else random.choice(LEAVES)
        style = _pick(random, STYLES)
        need = _pick(random, NEEDS) if style in ("lone", "pod group") else "nothing"
        size = 1 if style == "lone" else random.randint(2, 8 if need == "nothing" else 3)
        cpus, large = random.randint(1, 4), random.random() < 0.3
        seconds, states_limit = random.uniform(2, 12), random.random() < 0.2
        return cls(f"job-{number}", leaf, style, need, size, cpus, large, seconds, states_limit)

    def group(self):
        return {
            "apiVersion": "scheduling.x-k8s.io/v1alpha1",
            "kind": "PodGroup",
            "metadata": {"name": self.name, "namespace": "default"},
            "spec": {"minMember": self.size},
        }

    def pod_set(self):
        pod = self.pod(self.name)
        template = {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]}
        return {"name": "main", "count": self.size, "template": template}

    def claim(self, name):
        """What the pod of that name has to itself, if anything."""
        if self.need == "claim":
            made = claims.claim(name, claims.request("r", 1 + self.large))
            return made | {"metadata": {"name": name, "namespace": "default"}}
        if self.need == "volume":
            return storage.claim(name, "15Gi" if self.large else "5Gi")
        if self.need == "new volume":
            return storage.claim(name, of=ON_DEMAND)
        return None

    def pod(self, name):
        pod = queued(name, self.queue, self.name, cpu=str(self.cpus))
        spec, resources = pod["spec"], pod["spec"]["containers"][0]["resources"]
        match self.need:
            case "share":
                resources["limits"] = shares.gpu(*((9001, 50) if self.large else (4001, 30)))
            case "claim":
                spec["resourceClaims"] = [{"name": "gpus", "resourceClaimName": name}]
            case "template":
                spec["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": "gpu"}]
            case "cores":
                resources["limits"], spec["nodeSelector"] = resources["requests"], PINNED
            case "volume" | "new volume":
                spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
        if self.style == "pod group":
            pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = self.name
            annotated(pod, {"kueue.x-k8s.io/podset-preferred-topology": RACK})
        elif self.style == "kueue":
            annotated(pod, self.marks)
        elif self.style != "lone":
            group = {"name": "all", "minMember": self.size, "minResource": resources["requests"]}
            parameters = "placeholderTimeoutInSeconds=30 gangSchedulingStyle=Hard"
            annotated(pod, {YUNIKORN + "task-groups": json.dumps([group])})
            annotated(pod, {YUNIKORN + "task-group-name": "all"})
            annotated(pod, {YUNIKORN + "schedulingPolicyParameters": parameters})
        return annotated(pod, {"berth/time-limit": "20"} if self.states_limit else {})


class Workload:
    def __init__(self, cluster, later, random):
        self._api, self._later, self._random = cluster.api, later, random
        self.jobs, self.arriving, self.withdrawn = {}, True, 0
        self._numbers, self._claims = itertools.count(), {}
        self._kueue = StandIn(cluster)
        template = claims.claim_template("gpu", claims.request("r", 1))
        template["metadata"]["namespace"] = "default"
        self._api.create_all([admission_check(), template])
        later(0, self._arrive)
        later(0, self._review)

    def see(self, change):
        pod = change.object
        if pod["kind"] != "Pod":
            return
        name, job = name_of(pod), self.jobs.get(label(pod, "applicationId"))
        if change.gone and (claim := self._claims.pop(name, None)):
            self._api.delete(path_of(claim))
        if job is None or name not in job.pods:
            return
        job.pods[name] = pod
        if has_ended(pod):  # Its gang has timed out.
            self._end(job)
        elif change.gone:
            del job.pods[name]
            if job.style in ("lone", "kueue"):
                self._end(job)
            else:
                self._add_pod(job)
        elif node_of(pod):
            self._add_pods(job, job.size - len(job.pods))

    def _arrive(self):
        if not self.arriving:
            return
        self._later(1 / JOBS_A_SECOND, self._arrive)
        if len(self.jobs) < MOST_JOBS:
            job = Job.draw(next(self._numbers), self._random)
            self.jobs[job.name] = job
            if job.style == "pod group":
                self._api.create(job.group())
            if job.style == "kueue":
                self._kueue.submit(job.name, job.pod_set(), flavors={})
                self._later(0.5, self._admit, job)
            else:
                self._add_pods(job, 1 if job.style == "driver first" else job.size)

    def _admit(self, job):
        """As Kueue does, on the admission check's answer. A refused job is not tried again."""
        if job.name not in self.jobs:
            return
        check = self._kueue.check(job.name)
        if check["state"] == "Pending":
            self._later(0.5, self._admit, job)
        elif check["state"] == "Ready":
            job.marks = check["podSetUpdates"][0]["annotations"]
            self._add_pods(job, job.size)
        else:
            self.withdrawn += 1
            self._end(job)

    def _add_pods(self, job, count):
        for _ in range(count):
            self._add_pod(job)

    def _add_pod(self, job):
        name, job.made = f"{job.name}-{job.made}", job.made + 1
        if claim := job.claim(name):
            self._claims[name] = self._api.create(claim)
        job.pods[name] = self._api.create(job.pod(name))

    def _review(self):
        self._later(0.25, self._review)
        now = time.monotonic()
        for job in list(self.jobs.values()):
            pods = [pod for pod in job.pods.values() if not is_leaving(pod)]
            running = sum(pod["status"]["phase"] == "Running" for pod in pods)
            job.whole_since = (job.whole_since or now) if running == job.size else None
            if any(map(node_of, pods)):
                job.idle_since = now
            if job.whole_since and now > job.whole_since + job.seconds:
                self._end(job, succeeded=job.large)
            elif self.arriving and now > job.idle_since + PATIENCE:
                self.withdrawn += 1
                self._end(job)

    def _end(self, job, succeeded=False):
        """Some jobs run to their end, and the others are deleted while they run."""
        del self.jobs[job.name]
        for pod in job.pods.values():
            with unless_gone():
                if succeeded:
                    self._api.patch(f"{path_of(pod)}/status", {"status": objects.finished(pod)})
                self._api.delete(path_of(pod), grace=30)
        if job.style == "pod group":
            self._api.delete(path_of(job.group()))
        elif job.style == "kueue":
            self._api.delete(self._kueue.path(job.name))
