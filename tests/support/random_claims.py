"""Small random nodes and claims. Each seed switches on its own mix of features."""

import json
import random
import re

from tests.support import claims as c
from tests.support.claim_judge import SELECTORS
from tests.support.manifests import manifest

DRIVERS = "a.example.com", "b.example.com"
POLICIES = (
    {},
    {"default": "2", "validValues": ["2", "4"]},
    {"default": "1", "validRange": {"min": "1", "step": "2"}},
    {"default": "2", "validRange": {"min": "2", "max": "3"}},
)
TAINTS = [{"key": "k", "value": "v", "effect": e} for e in ("NoSchedule", "NoExecute", "None")]
TOLERATIONS = (
    {"operator": "Exists"},
    {"key": "k", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "k", "operator": "Equal", "value": "v"},
    {"key": "k", "operator": "Equal", "value": "other"},
)
_SHARE = "00000000-0000-4000-8000-000000000000"
_CHANCES = {"shares": 0.35, "counters": 0.4, "constraints": 0.55, "choices": 0.4, "alike": 0.5}
_CHANCES["lists"] = 0.3


def _zone(name):
    term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": [name]}]}
    return {"nodeSelector": {"nodeSelectorTerms": [term]}}


class RandomClaims:
    @classmethod
    def apart(cls, seed, minor):
        """Objects that a newer API server takes beside other seeds', and that Berth reads as it.

        So they have none of the cases in which Berth is documented to differ.
        """
        off = dict.fromkeys(("binding conditions", "unlisted", "admin"), False)
        case = cls(seed, **off, **{"counters apart": True, "stored": True})
        text = json.dumps(case.objects).replace('"allNodes": true', json.dumps(_zone("here"))[1:-1])
        text = text.replace("v1alpha3", "v1").replace('"share"', f'"{_SHARE}"')
        text = re.sub(r', "(sharedCounters|devices)": \[\]', "", text)
        names = r'"(n[12]|here|a|any|p|rule|c[01]|pool-[-\w]+|held-\d+)"'
        objects = json.loads(re.sub(names, rf'"\1-{seed}"', text))
        objects.insert(0, c.machine(f"n2-{seed}"))
        for each in objects[:2]:
            each["status"]["nodeInfo"] = {"kubeletVersion": f"v1.{minor}.0"}
            each["status"]["declaredFeatures"] = ["DRANodeAllocatableResources"]
        for each in objects:
            if each["kind"] in ("Pod", "ResourceClaim"):
                each["metadata"]["namespace"] = "default"
        placement = {"schedulerName": "default-scheduler", "nodeSelector": {"zone": f"here-{seed}"}}
        objects[-1]["spec"] |= placement
        return objects

    def __init__(self, seed, **features):
        self.random = random.Random(seed)
        self._features = {"stored": False, **features}
        self.listed = []
        slices = [each for number in range(self.pick(1, 1, 2)) for each in self._pool(number)]
        self.names = [f"c{number}" for number in range(self.pick(1, 1, 2))]
        self.objects = [
            c.machine("n1", {"zone": "here"}),
            c.device_class("a", DRIVERS[0]),
            c.device_class("any", selectors=[{"cel": {"expression": "true"}}]),
            *self.random.sample(slices, len(slices)),
            *self._holders(),
            *self._taint_rules(),
            *map(self._claim, self.names),
            c.claimant("p", *self.names),
        ]

    def pick(self, *values):
        return self.random.choice(values)

    def has(self, feature, often=1.0):
        """Whether this case has the feature at all, and then whether this part does."""
        present = self._features.setdefault(
            feature, self.random.random() < _CHANCES.get(feature, 0.2)
        )
        return present and self.random.random() < often

    def _pool(self, number):
        driver, pool = DRIVERS[number and self.pick(0, 1)], f"pool-{number}"
        parents = self.pick(2, 2, 3) if number == 0 else 1
        children = [self._device(None) for _ in range(self.pick(2, 3))]
        devices = [
            self._within(parent, f"d{parent}{n}", self._device(child))
            for parent in range(parents)
            for n, child in enumerate(children)
        ]
        self.listed += [(driver, pool, device) for device in devices]
        where = {"nodeName": "n1"}
        if self.has("reach"):
            where = self.pick({"allNodes": True}, _zone("here"), {"perDeviceNodeSelection": True})
        for device in devices if "perDeviceNodeSelection" in where else ():
            device |= self.pick({"nodeName": "n1"}, {"nodeName": "n2"}, _zone("here"), _zone("far"))
        sets = [c.counter_set(f"set-{n}", cores=4, left=1) for n in range(parents)]
        parts = [(devices, sets)]
        if self.has("counters apart"):
            parts = [([], sets), (devices[:2], []), (devices[2:], [])]
        if self.has("faulty pools", 0.3):
            parts.append((devices[:1], []))
        count = len(parts) + self.has("faulty pools", 0.4)
        spec = {"node": None, "pool": pool, "driver": driver, **where}
        for n, (listed, counters) in enumerate(parts):
            name = f"{pool}-{n}"
            yield c.resource_slice(
                listed, name=name, generation=2, of=count, sharedCounters=counters, **spec
            )
        if self.has("generations"):
            yield c.resource_slice([devices[0] | {"name": "old"}], name=f"{pool}-old", **spec)

    def _device(self, sibling):
        """Equal devices under different parents are what the search's symmetry is about."""
        if sibling and self.has("alike", 0.95):
            return sibling
        attributes = {"model": {"string": self.pick("x", "x", "y", "z")}}
        if self.random.random() < 0.9:
            attributes["rack"] = self.pick({"int": 0}, {"int": 1}, {"int": 1}, {"bool": True})
        if self.has("lists", 0.8):
            attributes["zones"] = {"ints": self.random.sample(range(4), self.pick(1, 2, 2, 3))}
        device = {"attributes": attributes, "capacity": c.amounts(memory=self.pick(4, 6, 8))}
        if self.has("shares", 0.7):
            device["allowMultipleAllocations"] = True
            device["capacity"]["memory"]["requestPolicy"] = self.pick(*POLICIES)
            device["capacity"] |= c.amounts(links=2) if self.has("two capacities") else {}
        if self.has("counters", 0.85):
            device["drawn"] = {"cores": self.pick(1, 2, 2, 3), **self.pick({}, {}, {"left": 1})}
        if self.has("taints", 0.3):
            device["taints"] = [self.pick(*TAINTS)]
        if self.has("stored") and self.has("node resources"):
            device["nodeAllocatableResources"] = {"cpu": {"mapping": {"deviceMultiplier": "30"}}}
        if self.has("binding conditions", 0.1):
            device["bindingConditions"] = ["Attached"]
        return device

    def _within(self, parent, name, device):
        device = {**device, "name": name}
        device["attributes"] = device["attributes"] | {c.PCIE_ROOT: {"string": f"pci{parent}"}}
        if drawn := device.pop("drawn", None):
            counters = c.amounts(**drawn)
            device["consumesCounters"] = [{"counterSet": f"set-{parent}", "counters": counters}]
        return device

    def _holders(self):
        for number, (driver, pool, device) in enumerate(self.listed):
            if not self.has(self.pick("held", "held too"), 0.4):
                continue
            result = {"driver": driver, "adminAccess": self.has("admin", 0.3)}
            if device.get("allowMultipleAllocations") and self.random.random() < 0.9:
                consumed = dict.fromkeys(device["capacity"], self.pick("1", "2"))
                result |= {"shareID": "share", "consumedCapacity": consumed}
            name = "unlisted" if self.has("unlisted", 0.3) else device["name"]
            yield c.held(f"held-{number}", name, pool=pool, **result)

    def _taint_rules(self):
        if self.has("taints", 0.5):
            spec = {
                "deviceSelector": {"pool": "pool-0", "device": "d00"},
                "taint": self.pick(*TAINTS),
            }
            yield manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", "rule", spec=spec)

    def _option(self):
        count = "all" if self.has("all", 0.3) else self.pick(1, 1, 1, 2, 2, 3)
        where = self.pick(*SELECTORS) if self.random.random() < 0.45 else None
        tolerations = [self.pick(*TOLERATIONS)] if self.has("taints", 0.6) else []
        option = c.option(count, where, self.pick("a", "any"), tolerations=tolerations)
        if self.has("shares", 0.8):
            asked = {"memory": str(self.pick(1, 2, 3, 5))}
            asked |= {"links": "1"} if self.has("two capacities", 0.7) else {}
            option["capacity"] = {"requests": asked}
        return option

    def _claim(self, name):
        requests = []
        for number in range(self.pick(1, 2, 3, 4) if len(self.names) == 1 else self.pick(1, 2)):
            if requests and self.has("alike", 0.6):
                body = self.pick(*requests)
            elif self.has("choices", 0.6):
                options = {f"o{n}": self._option() for n in range(self.pick(2, 3))}
                body = c.first_available("", **options)
            else:
                body = {"exactly": self._option() | {"adminAccess": self.has("admin", 0.4)}}
            requests.append(body | {"name": f"r{number}"})
        names = [each["name"] for each in requests]
        constraints = []
        if len(names) > 1 and self.has("constraints", 0.4):
            kind, half = self.pick(c.same, c.same, c.different), len(names) // 2
            constraints += [kind(c.PCIE_ROOT, *names[:half]), kind(c.PCIE_ROOT, *names[half:])]
        names += [f"{r['name']}/o1" for r in requests if "firstAvailable" in r]
        while self.has("constraints", 0.45):
            attribute = self.pick(c.PCIE_ROOT, f"{DRIVERS[0]}/model", f"{DRIVERS[0]}/rack")
            attribute = f"{DRIVERS[0]}/zones" if self.has("lists", 0.8) else attribute
            named = self.random.sample(names, self.random.randint(0, min(len(names), 2)))
            constraints.append(self.pick(c.same, c.different)(attribute, *named))
        return c.claim(name, *requests, constraints=constraints)
