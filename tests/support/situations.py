"""Small random clusters in which a job waits, and a reader who follows a fix to the letter."""

import copy
import json
import re
from dataclasses import dataclass, field
from random import Random

from tests.support import shares
from tests.support.manifests import manifest, workload
from tests.support.objects import node, pod

GPU, MEMORY, RACK = "nvidia.com/gpu", "nvidia.com/gpumem", "example.com/rack"
DRA, DRIVER = "resource.k8s.io/v1", "gpu.nvidia.com"
TAINT = {"key": "lab", "effect": "NoSchedule"}
_QUEUES = {
    "volcano": ("scheduling.volcano.sh/v1beta1", "volcano"),
    "kai": ("scheduling.run.ai/v2", "kai-scheduler"),
    "elasticquota": ("scheduling.x-k8s.io/v1alpha1", "berth"),
    "koordinator": ("scheduling.sigs.k8s.io/v1alpha1", "berth"),
}
_AMOUNT = r"([\d,.]+) (GPUs?|cpu|[MG]iB of memory|MiB of GPU memory)"


@dataclass
class Machine:
    gpus: int
    rack: str
    cpu: float = 32
    memory: float = 64
    card_memory: int = 16_000
    cordons: set = field(default_factory=set)
    tainted: bool = False


@dataclass
class Work:
    queue: str
    asks: dict
    node: str | None = None
    card: int = 0
    limit: str = ""


class Situation:
    """`devices` is how nodes offer GPUs. The job `job` waits, unless it happens to fit."""

    def __init__(self, seed):
        chance = self._chance = Random(seed)
        self.devices = chance.choice(["plugin", "plugin", "plugin", "hami", "dra"])
        dialects = [None, "yunikorn", "yunikorn", *_QUEUES] if self.devices == "plugin" else [None]
        self.dialect = chance.choice([*dialects, "yunikorn"])
        self.nodes = {f"n{at}": self._machine(at) for at in range(chance.randint(1, 6))}
        self.running = {}
        for name, machine in self.nodes.items():
            self._fill(name, machine)
        own = chance.randint(2, 16)
        self.limits = {
            "a": {"max": own, "min": chance.randint(0, own), "weight": 1},
            "b": {"max": 48, "min": chance.randint(0, 8), "weight": chance.randint(1, 3)},
            "org": {"max": own + chance.choice([0, 1, 40]), "min": 0, "weight": 1},
        }
        self.size = chance.choice([1, 1, 2, 3, 4, 6])
        self.asks = self._asks(chance.choice([1, 2, 4, 8]))
        self.in_one_rack = self.size > 1 and chance.random() < 0.25
        self.apart = chance.random() < 0.15
        self.selects = chance.random() < 0.1
        self.tolerates, self.options = False, {}

    def _machine(self, at):
        chance = self._chance
        machine = Machine(chance.choice([2, 4, 8, 8]), f"r{at // 2}", tainted=chance.random() < 0.1)
        if chance.random() < 0.15:
            machine.cordons.add("")
        if self.devices == "hami" and chance.random() < 0.3:
            machine.cordons.add(f"n{at}-{machine.gpus - 1}")
        return machine

    def _asks(self, gpus):
        asks = {"cpu": self._chance.choice([1, 2, 12]), "memory": self._chance.choice([1, 5, 24])}
        if self.devices == "hami":
            return asks | {GPU: min(gpus, 4), MEMORY: self._chance.choice([6000, 12000, 20000])}
        return asks | {GPU: gpus}

    def _fill(self, name, machine):
        chance, taken = self._chance, 0
        for _ in range(0 if "" in machine.cordons else chance.randint(0, 4)):
            gpus = 1 if self.devices == "hami" else chance.choice([1, 1, 2, 4])
            if taken + gpus <= machine.gpus:
                asks = {"cpu": chance.choice([1, 7]), "memory": chance.choice([1, 15]), GPU: gpus}
                asks |= {MEMORY: chance.choice([5000, 12000])} if self.devices == "hami" else {}
                limit = chance.choice(["", "", "1h", "3h"])
                work = Work(chance.choice("ab"), asks, name, taken, limit)
                self.running[f"old-{len(self.running)}"], taken = work, taken + gpus

    def objects(self):
        found = [each for name, it in self.nodes.items() for each in self._node(name, it)]
        found += [*self._queues(), *(self._pod(name, it) for name, it in self.running.items())]
        found += [self._member(f"job-{at}") for at in range(self.size)]
        if self.devices == "dra":
            found.append(workload(DRA, "DeviceClass", DRIVER))
            for namespace, count in ((it, n) for it in "ab" for n in range(1, 9)):
                request = {"name": "gpu", "exactly": {"deviceClassName": DRIVER, "count": count}}
                spec, where = {"devices": {"requests": [request]}}, {"namespace": namespace}
                found.append(workload(DRA, "ResourceClaimTemplate", f"g{count}", where, spec=spec))
        return found

    def _node(self, name, machine):
        fields = {"labels": {RACK: machine.rack}, "taints": [TAINT] * machine.tainted}
        fields |= {"unschedulable": "" in machine.cordons}
        sizes = {"cpu": str(machine.cpu), "memory": f"{machine.memory}Gi"}
        if self.devices == "hami":
            cards = (shares.card(f"{name}-{n}", machine.card_memory) for n in range(machine.gpus))
            cordons = {"hami.io/device-cordon": ",".join(sorted(machine.cordons - {""}))}
            yield shares.card_node(name, *cards, annotations=cordons, resources=sizes, **fields)
            return
        counted = {GPU: str(machine.gpus)} if self.devices == "plugin" else {}
        yield node(name, resources=sizes | counted, **fields)
        if self.devices == "dra":
            pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
            cards = [{"name": f"gpu-{n}"} for n in range(machine.gpus)]
            spec = {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": cards}
            yield workload(DRA, "ResourceSlice", name, **spec)

    def _queues(self):
        limits, version = self.limits, _QUEUES.get(self.dialect, [None])[0]
        if self.dialect == "yunikorn":
            key = f"{DRIVER}.deviceclass.resource.k8s.io/devices" if self.devices == "dra" else GPU
            a, b, org = (
                {"name": name, "resources": {"max": {key: it["max"]}}}
                for name, it in limits.items()
            )
            root = {"name": "root", "submitacl": "*", "queues": [org | {"queues": [a]}, b]}
            text = json.dumps({"partitions": [{"name": "default", "queues": [root]}]})
            yield manifest("v1", "ConfigMap", "yunikorn-configs", data={"queues.yaml": text})
        for name in "ab" if version else "":
            most, least, weight = (limits[name][key] for key in ("max", "min", "weight"))
            if self.dialect == "volcano":
                spec = {"capability": {GPU: most}, "guarantee": {"resource": {GPU: least}}}
                yield workload(version, "Queue", name, weight=weight, **spec)
            elif self.dialect == "kai":
                gpu, free = {"quota": least, "limit": most}, {"quota": -1, "limit": -1}
                sizes = {"gpu": gpu, "cpu": free, "memory": free}
                yield workload(version, "Queue", name, resources=sizes)
            else:
                least, most = ({GPU: n, "cpu": 900, "memory": "9Ti"} for n in (least, most))
                yield workload(
                    version, "ElasticQuota", name, {"namespace": name}, min=least, max=most
                )

    def _pod(self, name, work, **spec):
        asks, queue = dict(work.asks), work.queue
        sizes = {"cpu": str(asks.pop("cpu")), "memory": f"{asks.pop('memory')}Gi"}
        if self.devices == "dra":
            spec["resourceClaims"] = [
                {"name": "g", "resourceClaimTemplateName": f"g{asks.pop(GPU)}"}
            ]
        spec |= {"schedulerName": _QUEUES.get(self.dialect, (0, "berth"))[1], "priority": 0}
        made = pod(name, namespace=queue, resources=asks, nodeName=work.node, **sizes, **spec)
        labels, notes = made["metadata"]["labels"], made["metadata"].setdefault("annotations", {})
        if self.dialect == "yunikorn":
            path = {"a": "root.org.a", "b": "root.b"}[queue]
            labels |= {"queue": path, "applicationId": name if work.node else "job"}
        elif self.dialect == "volcano":
            notes["scheduling.volcano.sh/queue-name"] = queue
        elif self.dialect == "kai":
            labels["kai.scheduler/queue"] = queue
        if work.limit:
            notes["berth/time-limit"] = work.limit
        if work.node and self.devices == "hami":
            notes[shares.RECORD] = f"{work.node}-{work.card},NVIDIA,{asks[MEMORY]},0:;"
        return made

    def _member(self, name):
        spec = {"tolerations": [TAINT] * self.tolerates}
        if self.selects:
            spec["nodeSelector"] = {RACK: "r0"}
        if self.apart:
            term = {"labelSelector": {"matchLabels": {"job": "job"}}}
            terms = [term | {"topologyKey": "kubernetes.io/hostname"}]
            rule = {"requiredDuringSchedulingIgnoredDuringExecution": terms}
            spec["affinity"] = {"podAntiAffinity": rule}
        made = self._pod(name, Work("a", self.asks), **spec)
        made["metadata"]["labels"]["job"] = "job"
        if self.size > 1:
            group = "pod-group.scheduling.sigs.k8s.io"
            made["metadata"]["labels"] |= {
                f"{group}/name": "job",
                f"{group}/min-available": str(self.size),
            }
        if self.in_one_rack:
            made["metadata"]["annotations"]["kueue.x-k8s.io/podset-required-topology"] = RACK
        return made

    def after(self, fix, blockers):
        """Each step of the fix is done as it reads. Only a long list is taken from `blockers`."""
        changed = copy.deepcopy(self)
        for step in re.split(r", and (?!the )", fix):
            changed._follow(step, [name.partition("/")[2] for name in blockers])
        return changed

    def _follow(self, step, blockers):
        if named := re.fullmatch(r"wait for (.*) to end", step):
            assert {it.partition("/")[2] for it in re.findall(r"\w/\S*\d", named[1])} <= {*blockers}
            self.running = {name: it for name, it in self.running.items() if name not in blockers}
        elif step.startswith("uncordon "):
            for card, name in re.findall(r"(?:the card (\S+) of )?\b(n\d)(?:,|$)", step):
                self.nodes[name].cordons.remove(card)
        elif step.startswith("move "):
            moves = re.findall(
                r"\w/(\S+) to (?:the card n\d-(\d) of |other devices of )?(n\d)", step
            )
            for name, card, target in moves:
                self.running[name].node, self.running[name].card = target, int(card or 0)
            self.options["moved"] = [name for name, card, _ in moves if not card]
        elif step.startswith("raise "):
            for word, queue, amount in re.findall(r"the (\w+) of queue \S*\.(\w+) to (\d+)", step):
                key = {"weight": "weight", "guarantee": "min", "quota": "min", "min": "min"}
                self.limits[queue][key.get(word, "max")] = int(amount)
        elif added := re.fullmatch(r"add (\d+) nodes? like (n\d)(, but with .*)?", step):
            self._add(int(added[1]), added[2], added[3])
        elif step.startswith("ask for at most "):
            self.asks |= _amounts(step)
        elif fewer := re.fullmatch(r"make it a gang of (\d+) pods, not \d+", step):
            self.size = int(fewer[1])
        else:
            rule, value = {
                "tolerate lab:NoSchedule": ("tolerates", True),
                "make the topology preferred": ("in_one_rack", False),
                "make the anti-affinity preferred": ("apart", False),
                f"drop the requirement {RACK}=r0": ("selects", False),
            }[step]
            setattr(self, rule, value)

    def _add(self, count, like, larger):
        if not larger:
            self.options |= {"add_nodes": count, "like": like}
            return
        sizes = {GPU: "gpus", MEMORY: "card_memory", "cpu": "cpu", "memory": "memory"}
        for at in range(count):
            machine = self.nodes[f"new{at}"] = copy.deepcopy(self.nodes[like])
            machine.cordons.clear()
            vars(machine).update({sizes[name]: n for name, n in _amounts(larger).items()})


def _amounts(words):
    names = {"GPU": GPU, "GPUs": GPU, "MiB of GPU memory": MEMORY, "cpu": "cpu"}
    found = {}
    for figure, unit in re.findall(_AMOUNT, words):
        amount = float(figure.replace(",", "")) / (1024 if unit == "MiB of memory" else 1)
        name = names.get(unit, "memory")
        found[name] = int(amount) if name in (GPU, MEMORY) else amount
    assert found, words
    return found
