"""Each seed gives one dump. A pod's node never matters: there is one, or pods are alike."""

import json
import random
from collections import Counter

GPU = "nvidia.com/gpu"
NAMESPACE = "default"
CLASSES = {"low": 10, "train": 50, "high": 75, "build": 100}


class Scenario:
    """`objects` are as an API server would return them."""

    def __init__(self, seed):
        self.random, self.objects, self.queue_of = random.Random(seed), [], {}
        self.is_one_node = self.random.random() < 0.6
        sizes = [self.random.choice([8, 12, 16, 21])] if self.is_one_node else [4] * 3
        self.gpus, self.free = sum(sizes), {f"n{at}": size for at, size in enumerate(sizes)}
        self._sizes = dict(self.free)
        cpus = self.random.choice([16, 1000, 1000, 1000])
        for name, gpus in self.free.items():
            offer = {"cpu": str(cpus * gpus // 8), "memory": "1Ti", "pods": "110", GPU: str(gpus)}
            ready = [{"type": "Ready", "status": "True"}]
            status = {"allocatable": offer, "capacity": offer, "conditions": ready}
            self.add("v1", "Node", name, spec={}, status=status)
        for name, value in CLASSES.items():
            self.add("scheduling.k8s.io/v1", "PriorityClass", name, value=value)
        self.most_cpus = 2 if cpus == 16 else 4

    def add(self, version, kind, name, metadata=None, **fields):
        """Each is a second younger than the last, so that no order rests on a tie."""
        serial = len(self.objects)
        identity = {
            "name": name,
            "uid": f"00000000-0000-0000-0000-{serial:012}",
            "creationTimestamp": f"2026-01-01T00:{serial // 60:02}:{serial % 60:02}Z",
        }
        metadata = {**identity, **(metadata or {})}
        self.objects.append({"apiVersion": version, "kind": kind, "metadata": metadata, **fields})

    def add_jobs(self, queues, runs, gangs, classes):
        """Those that run come first, and all from one or two queues, which so have borrowed."""
        early = self.random.sample(queues, self.random.randint(1, 2))
        for number in range(runs * 12 + self.random.randint(3, 12)):
            is_early = number < runs * 12
            queue = self.random.choice(early if is_early else queues)
            count = self.random.choice([1, 1, 2, 3]) if gangs or not is_early else 1
            minimum = count if self.random.random() < 0.8 or runs else 1
            gpus = self.random.choice([1, 1, 2, 4]) if self.is_one_node else 1
            cpus = self.random.randint(1, self.most_cpus) if self.is_one_node else 1
            nodes = self._room(count, gpus) if is_early else [None] * count
            if nodes:
                name, priority = f"j{number}", self.random.choice(classes)
                self.queue_of[name] = queue
                marks = self.add_group(name, queue, minimum, priority, is_early)
                for index, node in enumerate(nodes):
                    self._add_pod(f"{name}-{index}", marks, gpus, cpus, priority, node)

    def _room(self, count, gpus):
        slots = [node for node, free in self.free.items() for _ in range(free // gpus)][:count]
        if len(slots) < count:
            return []
        for node in slots:
            self.free[node] -= gpus
        return slots

    def _add_pod(self, name, annotations, gpus, cpus, priority, node):
        amounts = {"cpu": str(cpus), GPU: str(gpus)}
        resources = {"requests": amounts, "limits": amounts}
        spec = {
            "schedulerName": self.scheduler,
            "priorityClassName": priority,
            "priority": CLASSES[priority],
            "containers": [{"name": "main", "image": "app", "resources": resources}],
            **({"nodeName": node} if node else {}),
        }
        metadata = {"namespace": NAMESPACE, "annotations": annotations}
        self.add(
            "v1",
            "Pod",
            name,
            metadata,
            spec=spec,
            status={"phase": "Running" if node else "Pending"},
        )

    @property
    def pods(self):
        return {it["metadata"]["name"]: it for it in self.objects if it["kind"] == "Pod"}

    @property
    def running(self):
        return {name for name, pod in self.pods.items() if "nodeName" in pod["spec"]}

    def go_on_to(self, running, evicted):
        """Just these pods run, and those are gone."""
        self.free = dict(self._sizes)
        groups = {name.partition("-")[0] for name in running}
        self.objects = [it for it in self.objects if it["metadata"]["name"] not in evicted]
        for name in sorted(running):
            pod = self.pods[name]
            gpus = int(pod["spec"]["containers"][0]["resources"]["requests"][GPU])
            [pod["spec"]["nodeName"]], pod["status"] = self._room(1, gpus), {"phase": "Running"}
        for each in self.objects:
            if each["metadata"]["name"] in groups and "status" in each:
                each["status"] = {"phase": "Running"}
        return self

    def gpus_by_queue(self, running):
        """Of the pods with these names."""
        total = Counter()
        for pod in self.objects:
            if pod["kind"] == "Pod" and (name := pod["metadata"]["name"]) in running:
                asked = pod["spec"]["containers"][0]["resources"]["requests"][GPU]
                total[self.queue_of[name.partition("-")[0]]] += int(asked)
        return dict(sorted(total.items()))


class VolcanoScenario(Scenario):
    scheduler = "volcano"

    def __init__(self, seed):
        super().__init__(seed)
        plugin = self.random.choice(["proportion", "proportion", "capacity", "hierarchy"])
        evictions = self.random.choice(["", "", ", reclaim", ", preempt", ", reclaim, preempt"])
        # With a say in `reclaim`, the first tier would settle it without asking the queues.
        first = [
            {"name": "priority"},
            {"name": "gang", "enablePreemptable": False, "enableReclaimable": False},
            {"name": "conformance", "enableReclaimable": False, "enablePreemptable": False},
        ]
        own = (
            {"name": "capacity", "enableHierarchy": True}
            if plugin == "hierarchy"
            else {"name": plugin}
        )
        second = [{"name": "drf", "enablePreemptable": False}, {"name": "predicates"}, own]
        tiers = [{"plugins": first}, {"plugins": [*second, {"name": "nodeorder"}]}]
        self.config = json.dumps(
            {"actions": f"enqueue, allocate, backfill{evictions}", "tiers": tiers}
        )
        home = {"namespace": "kube-system"}
        data = {"volcano-scheduler.conf": self.config}
        self.add("v1", "ConfigMap", "volcano-scheduler-configmap", home, data=data)
        self._add_queue("root", {})
        self._add_queue("default", {})
        parents = ["p0", "p1"] if plugin == "hierarchy" else []
        for name in parents:
            self._add_queue(name, {"deserved": {GPU: str(self.gpus // 2)}, **self._capability()})
        queues = [f"q{number}" for number in range(self.random.randint(2, 4))]
        for at, name in enumerate(queues):
            owed = self.random.randint(0, self.gpus // len(queues))
            spec = {"weight": self.random.randint(1, 4), **self._capability(owed)}
            if plugin != "proportion" and owed:
                spec["deserved"] = {GPU: str(owed)}
            if owed and self.random.random() < 0.25:
                spec["guarantee"] = {"resource": {GPU: str(self.random.randint(1, owed))}}
            spec["priority"] = self.random.choice([0, 0, 0, 0, 1])
            spec["reclaimable"] = self.random.random() < 0.9
            state = "Open" if self.random.random() < 0.95 else "Closed"
            self._add_queue(name, spec | ({"parent": parents[at % 2]} if parents else {}), state)
        self.add_jobs(queues, bool(evictions) or self.random.random() < 0.2, False, list(CLASSES))

    def _capability(self, least=0):
        most = self.random.randint(max(least, 2), self.gpus)
        return {"capability": {GPU: str(most)}} if self.random.random() < 0.3 else {}

    def _add_queue(self, name, spec, state="Open"):
        spec = {"weight": 1, "reclaimable": True, **spec}
        self.add("scheduling.volcano.sh/v1beta1", "Queue", name, spec=spec, status={"state": state})

    def add_group(self, name, queue, minimum, priority, runs):
        spec = {"queue": queue, "minMember": minimum, "priorityClassName": priority}
        status = {"phase": "Running" if runs else "Pending"}
        version, home = "scheduling.volcano.sh/v1beta1", {"namespace": NAMESPACE}
        self.add(version, "PodGroup", name, home, spec=spec, status=status)
        return {"scheduling.k8s.io/group-name": name}


class KaiScenario(Scenario):
    scheduler = "kai-scheduler"

    def __init__(self, seed):
        super().__init__(seed)
        parents = [f"p{number}" for number in range(self.random.randint(1, 2))]
        for name in parents:
            self._add_queue(name, self.gpus // len(parents), -1 if len(parents) == 1 else 0, {})
        queues = [f"q{number}" for number in range(self.random.randint(2, 4))]
        for at, name in enumerate(queues):
            spec = {"parentQueue": parents[at % len(parents)]}
            self._add_queue(name, self.gpus // len(queues), 0, spec)
        classes = ["low", "train", "train", "train", "high", "build"]
        self.add_jobs(queues, self.random.random() < 0.5, True, classes)

    def _add_queue(self, name, most, least, spec):
        quota = -1 if least < 0 else self.random.randint(least, most)
        limit = self.random.choice([-1, -1, -1, self.random.randint(max(quota, 1), self.gpus)])
        gpu = {
            "quota": quota,
            "limit": limit,
            "overQuotaWeight": self.random.choice([0, 1, 1, 2, 3]),
        }
        free = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
        spec["resources"] = {"gpu": gpu, "cpu": free, "memory": free}
        spec["priority"] = self.random.choice([100, 100, 100, 200])
        self.add("scheduling.run.ai/v2", "Queue", name, spec=spec)

    def add_group(self, name, queue, minimum, priority, runs):
        spec = {"queue": queue, "minMember": minimum, "priorityClassName": priority}
        self.add(
            "scheduling.run.ai/v2alpha2", "PodGroup", name, {"namespace": NAMESPACE}, spec=spec
        )
        return {"pod-group-name": name}


SCENARIOS = {"volcano": VolcanoScenario, "kai": KaiScenario}
