"""The rules of device allocation by brute force, read from plain manifests.

It imports nothing from Berth. Amounts are plain integers, and a selector is looked up in
`SELECTORS` instead of being evaluated.
"""

from collections import Counter
from itertools import combinations, product

NODE = "n1"


def _value(device, name):
    return next(iter(device["attributes"].get(name, {None: None}).values()))


SELECTORS = {
    'device.driver == "a.example.com"': lambda d: d["driver"] == "a.example.com",
    "true": lambda d: True,
    'device.attributes[device.driver].model == "x"': lambda d: _value(d, "model") == "x",
    'device.attributes[device.driver].model != "y"': lambda d: _value(d, "model") != "y",
    "device.attributes[device.driver].?rack.orValue(0) == 1": (
        lambda d: _value(d, "rack") == 1 and _value(d, "rack") is not True
    ),
    'device.capacity[device.driver].memory.compareTo(quantity("6")) >= 0': (
        lambda d: int(d["capacity"]["memory"]["value"]) >= 6
    ),
    # None stands for an error.
    "device.attributes[device.driver].rack != 0": (
        lambda d: None if "rack" not in d["attributes"] else d["attributes"]["rack"] != {"int": 0}
    ),
}


class Judge:
    def __init__(self, objects, claim_names):
        def of_kind(kind):
            return {o["metadata"]["name"]: o for o in objects if o["kind"] == kind}

        self.classes, claims = of_kind("DeviceClass"), of_kind("ResourceClaim")
        self.rules = [rule["spec"] for rule in of_kind("DeviceTaintRule").values()]
        self.claims = {name: claims[name]["spec"]["devices"] for name in claim_names}
        self.held = [
            result
            for claim in claims.values()
            if "status" in claim
            for result in claim["status"]["allocation"]["devices"]["results"]
            if not result.get("adminAccess")
        ]
        self.devices, self.counters, self.sound = {}, {}, True
        specs = [each["spec"] for each in of_kind("ResourceSlice").values()]
        for pool in {(spec["driver"], spec["pool"]["name"]) for spec in specs}:
            self._read_pool(pool, [s for s in specs if (s["driver"], s["pool"]["name"]) == pool])

    def _read_pool(self, pool, specs):
        newest = max(spec["pool"]["generation"] for spec in specs)
        specs = [spec for spec in specs if spec["pool"]["generation"] == newest]
        names = [device["name"] for spec in specs for device in spec["devices"]]
        valid = len(set(names)) == len(names)
        complete = len(specs) == specs[0]["pool"]["resourceSliceCount"]
        for spec in specs:
            for counter_set in spec.get("sharedCounters", ()):
                for name, amount in counter_set["counters"].items():
                    self.counters[pool, counter_set["name"], name] = int(amount["value"])
            places = spec["devices"] if spec.get("perDeviceNodeSelection") else [spec]
            if any(map(_reaches, places)) and not (valid and complete):
                self.sound = False
            for device in spec["devices"]:
                here = valid and _reaches(device if spec.get("perDeviceNodeSelection") else spec)
                known = {"attributes": {}, **device, "driver": pool[0], "here": here}
                self.devices[(*pool, device["name"])] = known

    def earliest_choices(self):
        """For each request the name of its choice, or None if nothing can be allocated."""
        requests = [
            [(claim, name, option) for name, option in _options(request)]
            for claim, spec in self.claims.items()
            for request in spec["requests"]
        ]
        for chosen in product(*requests):
            if self._extends([], chosen):
                return [(claim, name) for claim, name, _ in chosen]
        return None

    def _extends(self, picks, rest):
        if not rest:
            return True
        (claim, name, option), *rest = rest
        for devices in self._sets(option):
            more = picks + [(claim, name, option, key) for key in devices]
            if self._compatible(more) and self._extends(more, rest):
                return True
        return False

    def validate(self, allocations):
        """`allocations[claim]` lists (request, device key, admin, consumed capacity or None)."""
        picks = []
        for claim, spec in self.claims.items():
            results = list(allocations[claim])
            for request in spec["requests"]:
                [(name, option)] = [o for o in _options(request) if o[0] == results[0][0]]
                own = [result for result in results if result[0] == name]
                results = results[len(own) :]
                assert sorted(key for _, key, _, _ in own) in map(sorted, self._sets(option))
                for _, key, admin, consumed in own:
                    assert admin == option.get("adminAccess", False)
                    shared = self.devices[key].get("allowMultipleAllocations") and not admin
                    assert consumed == (_consumption(option, self.devices[key]) if shared else None)
                    picks.append((claim, name, option, key))
            assert not results
        assert self._compatible(picks)

    def _sets(self, option):
        selectors = self.classes[option["deviceClassName"]]["spec"]["selectors"]
        selectors = selectors + option.get("selectors", [])
        verdicts = {
            key: next((v for s in selectors if not (v := SELECTORS[s["cel"]["expression"]](d))), 1)
            for key, d in self.devices.items()
            if d["here"]
        }
        matching = [
            key
            for key, verdict in verdicts.items()
            if verdict and _consumption(option, self.devices[key]) is not None
        ]
        usable = [key for key in matching if self._is_usable(option, key)]
        if option.get("allocationMode") != "All":
            return combinations(usable, option["count"])
        known = self.sound and None not in verdicts.values()
        return [matching] if known and matching and usable == matching else []

    def _is_usable(self, option, key):
        taints = self.devices[key].get("taints", []) + [
            rule["taint"] for rule in self.rules if (*rule["deviceSelector"].values(),) == key[1:]
        ]
        return not self.devices[key].get("bindingConditions") and all(
            taint["effect"] == "None" or any(_tolerates(t, taint) for t in option["tolerations"])
            for taint in taints
        )

    def _compatible(self, picks):
        whole = [(c, k) for c, _, _, k in picks if not self._is_shareable(k)]
        if len(set(whole)) < len(whole) or max(Counter(p[0] for p in picks).values()) > 32:
            return False
        occupying = [(option, key) for _, _, option, key in picks if not option.get("adminAccess")]
        return self._constrained(picks) and self._has_room(occupying) and self._draws(occupying)

    def _is_shareable(self, key):
        return self.devices[key].get("allowMultipleAllocations")

    def _constrained(self, picks):
        for claim, spec in self.claims.items():
            for constraint in spec["constraints"]:
                named = constraint["requests"]
                wanted = constraint.get("matchAttribute") or constraint["distinctAttribute"]
                values = [
                    _items(_qualified(self.devices[key]).get(wanted, {}))
                    for owner, name, _, key in picks
                    if owner == claim and (not named or {name, name.split("/")[0]} & set(named))
                ]
                if "matchAttribute" in constraint:
                    holds = not values or set.intersection(*values)
                else:
                    holds = not any(one & other for one, other in combinations(values, 2))
                if not (holds and all(values)):
                    return False
        return True

    def _has_room(self, occupying):
        for key in {key for _, key in occupying}:
            device, earlier = self.devices[key], [r for r in self.held if _key(r) == key]
            options = [option for option, other in occupying if other == key]
            if not self._is_shareable(key):
                if earlier or len(options) > 1:
                    return False
                continue
            if any("shareID" not in result for result in earlier):
                return False
            for name, capacity in device["capacity"].items():
                used = sum(int(result["consumedCapacity"][name]) for result in earlier)
                used += sum(_consumption(option, device)[name] for option in options)
                if used > int(capacity["value"]):
                    return False
        return True

    def _draws(self, occupying):
        held, new = set(map(_key, self.held)), {key for _, key in occupying}
        left = Counter(self.counters)
        for key in (held | new) & self.devices.keys():
            left.subtract(self._drawn(key))
        for key in new:
            drawn = self._drawn(key)
            unlisted = any(other[:2] == key[:2] for other in held - self.devices.keys())
            if drawn and (unlisted or not drawn.keys() <= self.counters.keys()):
                return False
            if key not in held and any(left[counter] < 0 for counter in drawn):
                return False
        return True

    def _drawn(self, key):
        return {
            (key[:2], each["counterSet"], name): int(amount["value"])
            for each in self.devices[key].get("consumesCounters", ())
            for name, amount in each["counters"].items()
        }


def _items(attribute):
    lists = {
        kind.rstrip("s"): it if isinstance(it, list) else [it] for kind, it in attribute.items()
    }
    return {(kind, item) for kind, items in lists.items() for item in items}


def _key(result):
    return result["driver"], result["pool"], result["device"]


def _reaches(place):
    terms = place.get("nodeSelector", {}).get("nodeSelectorTerms", ())
    selected = any(term["matchExpressions"][0]["values"] == ["here"] for term in terms)
    return bool(place.get("allNodes") or place.get("nodeName") == NODE or selected)


def _qualified(device):
    return {
        name if "/" in name else f"{device['driver']}/{name}": value
        for name, value in device["attributes"].items()
    }


def _options(request):
    if "exactly" in request:
        return [(request["name"], request["exactly"])]
    return [(f"{request['name']}/{each['name']}", each) for each in request["firstAvailable"]]


def _tolerates(toleration, taint):
    return (
        toleration.get("key", taint["key"]) == taint["key"]
        and toleration.get("effect", taint["effect"]) == taint["effect"]
        and (toleration["operator"] == "Exists" or toleration["value"] == taint["value"])
    )


def _consumption(option, device):
    """By capacity, or None if the device cannot give that."""
    asked = {name: int(n) for name, n in option.get("capacity", {}).get("requests", {}).items()}
    if not asked.keys() <= device["capacity"].keys():
        return None
    consumed = {}
    for name, capacity in device["capacity"].items():
        total, policy = int(capacity["value"]), capacity.get("requestPolicy", {})
        allowed = range(total + 1)
        if "validValues" in policy:
            allowed = [int(value) for value in policy["validValues"]]
        elif bounds := policy.get("validRange"):
            top = int(bounds.get("max", total))
            allowed = range(int(bounds["min"]), top + 1, int(bounds.get("step", 1)))
        wanted = asked.get(name, int(policy.get("default", total)))
        if not (enough := [amount for amount in allowed if wanted <= amount <= total]):
            return None
        consumed[name] = min(enough)
    return consumed
