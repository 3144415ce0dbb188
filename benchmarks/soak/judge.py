"""Judges a cluster's history, one revision at a time. It shares no code with Berth.

What must never be so is checked at the change that could make it so. What may be so for a while,
such as a gang half bound, is timed.
"""

import json
import re
from collections import Counter, defaultdict

LIMITS = {
    "partial gang": 60,
    "node lock": 45,
    "pod without a verdict": 45,
    "pod that fits": 45,
    "pause in binding": 45,
}
"""The seconds that each may last. All allow for a dead leader's Lease to expire."""

LOCK = "hami.io/mutex.lock"
GPU, GPU_GROUP = "nvidia.com/gpu", "runai-gpu-group"
_SELECTED = "volume.kubernetes.io/selected-node"
_UNITS = {"": 1000, "m": 1, "Mi": 1000 * 2**20, "Gi": 1000 * 2**30}


def millis(quantity):
    number, unit = re.fullmatch(r"(\d+)(\D*)", quantity).groups()
    return int(number) * _UNITS[unit]


def name_of(thing):
    return thing["metadata"]["name"]


def annotation(thing, key, default=""):
    return thing["metadata"].get("annotations", {}).get(key, default)


def label(thing, key):
    return thing["metadata"].get("labels", {}).get(key, "")


def node_of(pod):
    return pod["spec"].get("nodeName")


def has_ended(pod):
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def condition(pod, kind):
    return next((it for it in pod["status"].get("conditions", ()) if it["type"] == kind), {})


def is_move(target):
    return "its replacement goes to" in target.get("message", "")


def requests(pod):
    [container] = pod["spec"]["containers"]
    asked = container["resources"]["requests"]
    return Counter({"pods": 1000, **{key: millis(asked[key]) for key in ("cpu", "memory")}})


def limits(pod):
    return pod["spec"]["containers"][0]["resources"].get("limits", {})


def exclusive_cpus(pod):
    return millis(limits(pod)["cpu"]) // 1000 if "cpu" in limits(pod) else 0


def cpu_set(text):
    spans = ([int(end) for end in span.split("-")] for span in text.split(","))
    return {cpu for span in spans for cpu in range(span[0], span[-1] + 1)}


def shares(pod):
    """Each as a card, its memory and its cores."""
    record = annotation(pod, "hami.io/vgpu-devices-allocated")
    found = re.findall(r"([^,:;]+),NVIDIA,(\d+),(\d+)", record)
    return [(card, int(memory), int(cores)) for card, memory, cores in found]


def awaits_plugin(pod):
    return "," in annotation(pod, "hami.io/vgpu-devices-to-allocate")


def devices(claim):
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    return [(result["pool"], result["device"]) for result in results]


def queues_of(pod):
    """Its leaf, and every queue above."""
    parts = label(pod, "queue").split(".")
    return [".".join(parts[: depth + 1]) for depth in range(len(parts))]


def maxima(queue, above=""):
    path = above + queue["name"]
    if most := queue.get("resources", {}).get("max"):
        yield path, millis(most["vcore"])
    for child in queue.get("queues", ()):
        yield from maxima(child, f"{path}.")


class Judge:
    def __init__(self, queue_file):
        [partition] = json.loads(queue_file["data"]["queues.yaml"])["partitions"]
        self._maxima = dict(maxima(partition["queues"][0]))
        self.faults, self.counts, self.longest = [], Counter(), dict.fromkeys(LIMITS, 0.0)
        self.bound_by_name = Counter()
        """By its first word."""
        self.fullest = Counter()
        """The largest fraction that was ever used of a node, a card or a queue."""
        self._objects, self._last_nodes = defaultdict(dict), {}
        self._since, self._overdue = {}, set()
        self._now = self._timed = 0.0
        self._revision = 0
        self.cpu_seconds, self._running_since = 0.0, {}

    def see(self, revision, time, gone, thing):
        self._revision, self._now = revision, max(self._now, time)
        self.counts["revisions"] += 1
        kind, name = thing["kind"], name_of(thing)
        before = self._objects[kind].pop(name, None)
        if not gone:
            self._objects[kind][name] = thing
        if kind == "Pod":
            self._pod_changed(before, thing)
            self._count_use(thing, holds=node_of(thing) and not (gone or has_ended(thing)))
        elif kind == "Node":
            self._last_nodes[name] = thing  # A Binding may cross the deletion of its node.
            self.counts["nodes lost"] += gone
        elif kind == "ResourceClaim":
            self._check_devices()
        elif kind == "Lease" and (holder := thing["spec"].get("holderIdentity")):
            self.counts["leaders"] += not before or holder != before["spec"].get("holderIdentity")
        if self._now >= self._timed + 0.5:
            self._time_lapses()

    def finish(self):
        """Every job has been left to end by now, so nothing may remain of any."""
        for pod in self._all("Pod"):
            said = condition(pod, "PodScheduled").get("message", "")
            self._fault(f"the pod {name_of(pod)} is left over: {said}")
        for node in self._all("Node"):
            for key in (LOCK, "berth/last-bind"):
                if annotation(node, key):
                    self._fault(f"{key} is left on {name_of(node)}")
        for claim in filter(devices, self._all("ResourceClaim")):
            self._fault(f"the claim {name_of(claim)} is left with its devices")

    def _fault(self, text):
        self.faults.append(f"revision {self._revision}: {text}")

    def _all(self, kind):
        return self._objects[kind].values()

    def _holders(self):
        """The pods that hold room. Those that are terminating still do."""
        return [pod for pod in self._all("Pod") if node_of(pod) and not has_ended(pod)]

    def _count_use(self, pod, holds):
        uid = pod["metadata"]["uid"]
        if holds:
            self._running_since.setdefault(uid, self._now)
        elif since := self._running_since.pop(uid, None):
            self.cpu_seconds += (self._now - since) * requests(pod)["cpu"] / 1000

    def _pod_changed(self, before, pod):
        self.counts["stand-ins"] += not before and bool(label(pod, "berth/stand-in"))
        if before and (target := condition(pod, "DisruptionTarget")):
            was = condition(before, "DisruptionTarget")
            self.counts["evictions"] += not was
            self.counts["moves"] += is_move(target) and not is_move(was)
        if not node_of(pod) or (before and node_of(before)):
            return
        self.counts["bound"] += 1
        self.bound_by_name[name_of(pod).partition("-")[0]] += 1
        self.counts["gang members bound"] += self._gang_of(pod) is not None
        self.counts["Kueue's pods bound"] += bool(annotation(pod, "berth/workload"))
        self.counts["reviewed pods bound"] += bool(annotation(pod, "yunikorn.apache.org/user.info"))
        self.counts["Jobs' pods bound"] += bool(label(pod, "batch.kubernetes.io/job-name"))
        self._since.pop(("pause in binding", ""), None)
        holders, node = self._holders(), self._last_nodes[node_of(pod)]
        here = [each for each in holders if node_of(each) == node_of(pod)]
        self._check_node(node, here)
        self._check_queues(pod, holders)
        self._check_claims(pod)
        self._check_volumes(pod, holders)
        if annotation(pod, "gpu-fraction"):
            self._check_fractions(node, here)
        if GPU in limits(pod):
            self._check_cards(pod, node, here)
        if exclusive_cpus(pod) and "berth/cpu-topology" in node["metadata"].get("annotations", ()):
            self._check_cores(pod, node, here)

    def _check_amount(self, kind, what, used, most):
        self.fullest[kind] = max(self.fullest[kind], used / most)
        if used > most:
            self._fault(f"{what} is overcommitted: {used} of {most}")

    def _check_node(self, node, pods):
        for resource, used in sum(map(requests, pods), Counter()).items():
            most = millis(node["status"]["allocatable"][resource])
            self._check_amount("node", f"{resource} of {name_of(node)}", used, most)

    def _queue_usage(self, path, holders):
        return sum(requests(pod)["cpu"] for pod in holders if path in queues_of(pod))

    def _check_queues(self, pod, holders):
        for path in self._maxima.keys() & queues_of(pod):
            used = self._queue_usage(path, holders)
            self._check_amount("queue", f"the queue {path}", used, self._maxima[path])

    def _check_cards(self, pod, node, here):
        self.counts["shares bound"] += 1
        cards = {
            it["id"]: it for it in json.loads(annotation(node, "hami.io/node-nvidia-register"))
        }
        count, *size = (int(limits(pod)[f"nvidia.com/gpu{key}"]) for key in ("", "mem", "cores"))
        given = {card for card, *its_size in shares(pod) if card in cards and its_size == size}
        if len(given) != count:
            self._fault(f"{name_of(pod)} did not get the shares that it asked for")
        for card in given:
            taken = [(1, *size) for each in here for on, *size in shares(each) if on == card]
            totals = map(sum, zip(*taken, strict=True))
            for key, used in zip(("count", "devmem", "devcore"), totals, strict=True):
                self._check_amount("card", f"{key} of {card}", used, cards[card][key])
        if not annotation(node, LOCK).endswith(f",{name_of(pod)}"):
            self._fault(f"{name_of(pod)} was bound without its node's lock")
        if sum(map(awaits_plugin, here)) > 1:
            self._fault(f"two pods await the device plugin of {name_of(node)}")

    def _check_fractions(self, node, here):
        self.counts["fractions bound"] += 1
        groups = Counter()
        for each in here:
            if portion := annotation(each, "gpu-fraction"):
                groups[label(each, GPU_GROUP)] += round(100 * float(portion))
        cards = int(node["status"]["allocatable"][GPU])
        self._check_amount("card", f"the GPUs of {name_of(node)}", len(groups), cards)
        for group, used in groups.items():
            self._check_amount("card", f"the GPU group {group}", used, 100)

    def _check_cores(self, pod, node, here):
        """Under `single-numa-node`, as the agent's report stood at the Binding."""
        self.counts["exclusive pods bound"] += 1
        layout = json.loads(annotation(node, "berth/cpu-topology"))
        report = json.loads(annotation(node, "berth/cpu-held", "{}"))
        taken = cpu_set(layout["kubelet"]["reservedSystemCPUs"])
        for other in (each for each in here if each is not pod and exclusive_cpus(each)):
            if held := report.get(other["metadata"]["uid"]):
                taken = taken.union(*map(cpu_set, held.values()))
            else:
                self._fault(f"{name_of(pod)} was bound before {name_of(other)} was reported")
        if all(len(cpu_set(it) - taken) < exclusive_cpus(pod) for it in layout["numa"].values()):
            self._fault(f"no NUMA node of {name_of(node)} has the CPUs for {name_of(pod)}")

    def _check_devices(self):
        given = Counter(device for claim in self._all("ResourceClaim") for device in devices(claim))
        for device in (device for device, times in given.items() if times > 1):
            self._fault(f"the device {'/'.join(device)} is in two claims")
        for pod in self._holders():
            if not all(self._serves(claim, pod) for claim in self._claims_of(pod)):
                self._fault(f"{name_of(pod)} is bound without its devices")

    def _claims_of(self, pod):
        entries = pod["status"].get("resourceClaimStatuses") or pod["spec"].get(
            "resourceClaims", ()
        )
        names = (each.get("resourceClaimName") for each in entries)
        return [self._objects["ResourceClaim"].get(name, {}) for name in names]

    def _serves(self, claim, pod):
        """A pool has the name of its node."""
        reserved = {each["uid"] for each in claim.get("status", {}).get("reservedFor", ())}
        if pod["metadata"]["uid"] not in reserved:
            return False
        asked = sum(each["exactly"]["count"] for each in claim["spec"]["devices"]["requests"])
        return [pool for pool, _ in devices(claim)] == [node_of(pod)] * asked

    def _check_claims(self, pod):
        if self._claims_of(pod):
            self.counts["claims bound"] += 1
            self.counts["claims from templates bound"] += "resourceClaimStatuses" in pod["status"]
            self._check_devices()

    def _volume_claims_of(self, pod):
        names = (it["persistentVolumeClaim"]["claimName"] for it in pod["spec"].get("volumes", ()))
        return [self._objects["PersistentVolumeClaim"].get(name, {"spec": {}}) for name in names]

    def _check_volumes(self, pod, holders):
        for claim in self._volume_claims_of(pod):
            self.counts["volumes bound"] += 1
            self.counts["provisioned volumes bound"] += bool(annotation(claim, _SELECTED))
            name = claim["spec"].get("volumeName")
            if (volume := self._objects["PersistentVolume"].get(name)) is None:
                self._fault(f"{name_of(pod)} is bound without a volume")
                continue
            [term] = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
            if node_of(pod) not in term["matchExpressions"][0]["values"]:
                self._fault(f"{name_of(pod)} is bound out of reach of the volume {name}")
            claims = (each for holder in holders for each in self._volume_claims_of(holder))
            users = [each["spec"] for each in claims if each["spec"].get("volumeName") == name]
            asked = sum(millis(each["resources"]["requests"]["storage"]) for each in users)
            size = millis(volume["spec"]["capacity"]["storage"])
            self._check_amount("volume", f"the volume {name}", asked, size)
            if len(users) > 1:
                self._fault(f"the volume {name} has two users")

    def _gang_of(self, pod):
        """Its name and its minimum."""
        if groups := annotation(pod, "yunikorn.apache.org/task-groups"):
            return label(pod, "applicationId"), sum(it["minMember"] for it in json.loads(groups))
        if group := self._objects["PodGroup"].get(label(pod, "scheduling.x-k8s.io/pod-group")):
            return name_of(group), group["spec"]["minMember"]
        return None

    def _lapses(self):
        """What is so now, and must not stay so."""
        holders = self._holders()
        members = Counter(self._gang_of(pod) for pod in holders if not is_leaving(pod))
        for (gang, minimum), count in ((key, n) for key, n in members.items() if key):
            if count < minimum:
                yield "partial gang", gang
        for node in self._all("Node"):
            if value := annotation(node, LOCK):
                yield "node lock", f"{value} on {name_of(node)}"
        for pod in self._all("Pod"):
            if pod["spec"]["schedulerName"] == "berth" and not (node_of(pod) or has_ended(pod)):
                yield "pause in binding", ""
                if not condition(pod, "PodScheduled"):
                    yield "pod without a verdict", name_of(pod)
                elif self._plainly_fits(pod, holders):
                    yield "pod that fits", name_of(pod)

    def _plainly_fits(self, pod, holders):
        spec, asked = pod["spec"], requests(pod)
        if self._gang_of(pod) or limits(pod) or spec.get("volumes") or spec.get("resourceClaims"):
            return False
        if "RoomIs" in condition(pod, "PodScheduled").get("message", ""):  # held, or reserved
            return False
        for path in self._maxima.keys() & queues_of(pod):
            if self._queue_usage(path, holders) + asked["cpu"] > self._maxima[path]:
                return False
        for node in self._all("Node"):
            used = sum((requests(it) for it in holders if node_of(it) == name_of(node)), asked)
            if all(used[key] <= millis(node["status"]["allocatable"][key]) for key in used):
                return True
        return False

    def _time_lapses(self):
        self._timed = self._now
        self._since = {lapse: self._since.get(lapse, self._now) for lapse in self._lapses()}
        for lapse, since in self._since.items():
            (kind, subject), lasted = lapse, self._now - since
            self.longest[kind] = max(self.longest[kind], lasted)
            if lasted > LIMITS[kind] and lapse not in self._overdue:
                self._overdue.add(lapse)
                self._fault(f"{kind} for over {LIMITS[kind]} s: {subject}")
