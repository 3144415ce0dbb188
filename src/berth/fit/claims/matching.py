"""From claims and one node's devices to a problem, and from its solution back to allocations."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from berth.fit.claims.device_sets import DeviceSet
from berth.fit.claims.partial import Partial
from berth.fit.claims.pools import INCOMPLETE, ListedDevice
from berth.fit.claims.problem import Amounts, Choice, DeviceRequest, Problem, Rule, Solution
from berth.model.claims import Allocation, ClaimSpec, Option, Result
from berth.model.cpusets import members, union
from berth.model.demand import NodeTerm
from berth.model.devices import Device, DeviceClass, DeviceId, TaintRule
from berth.model.frozen import FrozenMap, Value, interned
from berth.model.node import Taint
from berth.model.refusal import NOT_MODELLED
from berth.model.selectors import Requirement, Selector

_LONGEST_QUOTE = 120


class ClaimShape(Value, frozen=True):
    """The shape of a pod's unallocated claims, with all else that decides which devices match."""

    claims: tuple[tuple[str, ClaimSpec], ...]
    """Each with the prefix that tells its requests from the other claims' in a message."""
    classes: FrozenMap[DeviceClass]
    taint_rules: tuple[TaintRule, ...] = ()

    @property
    def requests(self) -> list[tuple[Option, ...]]:
        return [options for _, spec in self.claims for options in spec.requests]

    @property
    def has_choices(self) -> bool:
        return any(len(options) > 1 for options in self.requests)


class Note(NamedTuple):
    """Why a choice has fewer candidates than its author may expect."""

    choice: str
    code: str
    message: str
    decisive: bool = False
    """It alone rules the choice out, so the figures mean nothing."""


def selects(selectors: Sequence[str], offer: ListedDevice) -> bool | str:
    """Selectors are tried in order, up to the first that does not hold. Text is an error."""
    if not selectors:
        return True
    from berth.fit.claims.selectors import BadSelector, compiled

    for expression in selectors:
        try:
            verdict = compiled(expression).judge(offer.id.driver, offer.device)
        except BadSelector as error:
            return f"the selector {quoted(expression)} does not compile: {error}"
        if isinstance(verdict, str):
            return f"the selector {quoted(expression)} fails on device {offer.id}: {verdict}"
        if not verdict:
            return False
    return True


def quoted(expression: str) -> str:
    text = " ".join(expression.split())
    return f"`{text}`" if len(text) <= _LONGEST_QUOTE else f"`{text[:_LONGEST_QUOTE]}...`"


def taints_on(offer: ListedDevice, rules: Iterable[TaintRule]) -> list[Taint]:
    return [taint for taint, _ in _taints_with_faults(offer, rules)]


def _taints_with_faults(offer: ListedDevice, rules: Iterable[TaintRule]) -> list[tuple[Taint, str]]:
    """Each with the fault of the rule that set it, if it has one. Those without come first."""
    taints = [(taint, "") for taint in offer.device.taints]
    for rule in rules:
        wanted = zip((rule.driver, rule.pool, rule.device), offer.id, strict=True)
        in_scope = all(each in (None, actual) for each, actual in wanted)
        if in_scope and selects(rule.selectors, offer) is True:
            taints.append((rule.taint, rule.fault))
    return sorted(taints, key=lambda each: bool(each[1]))


def portions(option: Option, device: Device) -> Amounts | None:
    """What a share would consume: nothing, of a whole device. None if the device is too small."""
    for name, amount in option.capacity.items():
        if name not in device.capacity or device.capacity[name].total < amount:
            return None
    amounts = []
    for name, capacity in device.capacity.items() if device.shareable else ():
        portion = capacity.portion(option.capacity.get(name))
        if portion is None or portion > capacity.total:
            return None
        amounts.append(portion)
    return tuple(amounts)


class Matching:
    """It holds for as long as the device set does, whatever is taken there."""

    def __init__(self, shape: ClaimShape, device_set: DeviceSet) -> None:
        self.device_set = device_set
        self.notes: list[Note] = []
        self._shape = shape
        self._taints = [
            _taints_with_faults(offer, shape.taint_rules) for offer in device_set.offers
        ]
        self._rules: list[Rule] = []
        self._matched: dict[object, tuple[int, int, tuple[Amounts, ...], list[Note]]] = {}
        requests = [
            choices
            for number, (prefix, spec) in enumerate(shape.claims)
            for choices in self._requests(number, prefix, spec)
        ]
        self.ask = interned(DeviceRequest(tuple(requests), tuple(self._rules)))
        wanted = union(choice.candidates for each in requests for choice in each)
        self._contested = _widened(wanted, device_set.layout.blocks)
        groups = (group for level in device_set.layout.topology for group in level)
        self._related = _widened(self._contested, groups)
        del self._matched, self._taints

    def on(self, alike: DeviceSet) -> "Matching":
        """The same, for a set of equal `likeness`."""
        other = Matching.__new__(Matching)
        vars(other).update(vars(self), device_set=alike)
        return other

    def problem(self, *, vacant: bool = False) -> Problem:
        """It leaves out who holds unrelated devices, so that an answer outlasts changes there."""
        device_set = self.device_set
        supply = device_set.vacant if vacant else device_set.supply_of(self._related)
        return Problem(device_set.layout, supply, self.ask)

    def allocations(self, solution: Solution, node: str) -> list[Allocation]:
        """One for each claim of the shape."""
        picks = zip(self.ask.requests, solution.picks, strict=True)
        allocations = []
        for _, spec in self._shape.claims:
            results, devices = [], []
            for options, (choices, (number, picked)) in zip(spec.requests, picks, strict=False):
                option, costs = options[number], choices[number].costs
                for position in members(picked):
                    identity, device, _, _ = self.device_set.offers[position]
                    share = None
                    if device.shareable and not option.admin:
                        amounts = costs[position] if costs else ()
                        share = FrozenMap(zip(device.capacity, amounts, strict=True))
                    results.append(Result(option.name, identity, option.admin, share))
                    devices.append(device)
            allocations.append(Allocation(tuple(results), _usable_on(devices, node)))
        return allocations

    def contested(self) -> list[DeviceId]:
        """The devices that the shape could use, and the partitions that compete with those."""
        return [self.device_set.offers[number].id for number in members(self._contested)]

    def allows(self, allocations: Sequence[Allocation]) -> bool:
        """Whether these, one for each claim of the shape, could be made now."""
        picks = []
        for (_, spec), allocation in zip(self._shape.claims, allocations, strict=True):
            for options in spec.requests:
                names = [option.name for option in options]
                results = [result for result in allocation.results if result.request in names]
                if not results or any(
                    each.device not in self.device_set.numbers for each in results
                ):
                    return False
                picked = sum(1 << self.device_set.numbers[result.device] for result in results)
                picks.append((names.index(results[0].request), picked))
        chosen = (each[n] for each, (n, _) in zip(self.ask.requests, picks, strict=True))
        partial = Partial.start(self.problem(), chosen)
        for position, (want, (_, picked)) in enumerate(zip(partial.wants, picks, strict=True)):
            for device in members(picked):
                if not want.open >> device & 1:
                    return False
                partial.give(position, device)
        return not partial.unmet()

    def _requests(self, claim: int, prefix: str, spec: ClaimSpec) -> list[tuple[Choice, ...]]:
        first = len(self._rules)
        for constraint in spec.constraints:
            groups = self.device_set.by_attribute(constraint.attribute)
            self._rules.append(Rule(constraint.attribute, groups, constraint.distinct))
        # Admin access occupies nothing, yet one claim may not list a whole device twice.
        own_rules = []
        if len(spec.requests) > 1 and any(options[0].admin for options in spec.requests):
            own_rules.append(len(self._rules))
            whole = (
                n for n, offer in enumerate(self.device_set.offers) if not offer.device.shareable
            )
            self._rules.append(Rule("", tuple(1 << number for number in whole), distinct=True))

        def choice(option: Option) -> Choice:
            name = prefix + option.name
            count, candidates, costs, notes = self._match(option)
            self.notes += [note._replace(choice=name) for note in notes]
            rules = [n for n, c in enumerate(spec.constraints, first) if c.covers(option.name)]
            for rule in map(self._rules.__getitem__, rules):
                if lacking := (candidates & ~union(rule.groups)).bit_count():
                    message = f"{_others(lacking)} no attribute {rule.attribute}"
                    self.notes.append(Note(name, "DeviceConstraint", message))
                candidates &= union(rule.groups)
            return Choice(name, claim, count, candidates, option.admin, costs, (*rules, *own_rules))

        return [tuple(map(choice, options)) for options in spec.requests]

    def _match(self, option: Option) -> tuple[int, int, tuple[Amounts, ...], list[Note]]:
        key = option.device_class, option.count, option.selectors, option.tolerations
        if (found := self._matched.get((key, option.capacity, option.admin))) is None:
            found = self._matched[key, option.capacity, option.admin] = self._examine(option)
        return found

    def _examine(self, option: Option) -> tuple[int, int, tuple[Amounts, ...], list[Note]]:
        selectors = self._shape.classes[option.device_class].selectors + option.selectors
        wants_all = option.count is None
        costs: list[Amounts] = []
        errors: list[str] = []
        unjudged: list[str] = []
        tainted: list[tuple[Taint, str]] = []
        matching = candidates = conditional = small = dangling = 0
        for number, offer in enumerate(self.device_set.offers):
            verdict = selects(selectors, offer)
            amounts = portions(option, offer.device) if verdict is True else None
            costs.append(amounts or ())
            if amounts is None:
                errors += [verdict] if isinstance(verdict, str) else []
                small += verdict is True
                continue
            matching += 1
            taints = self._taints[number]
            barred = [t for t in taints if not any(o.tolerates(t[0]) for o in option.tolerations)]
            if barred:
                tainted.append(barred[0])
            elif offer.device.has_binding_conditions:
                conditional += 1
            elif offer.device.unjudged:
                unjudged.append(offer.device.unjudged)
            elif offer.draws is None and not option.admin:
                dangling += 1
            else:
                candidates |= 1 << number
        notes = [Note("", "DeviceSelectorError", error, wants_all) for error in errors[:1]]
        notes += self._pool_notes(wants_all)
        if unjudged:
            message = f"{_others(len(unjudged))} {unjudged[0]}, which Berth cannot judge"
            notes.insert(0, Note("", NOT_MODELLED, message))
        if conditional:
            message = f"{_others(conditional)} binding conditions, which Berth does not support"
            notes.append(Note("", "DeviceBindingConditions", message))
        if faults := [fault for _, fault in tainted if fault]:
            message = f"{_others(len(faults))} to count as tainted, as {faults[0]}"
            notes.append(Note("", "DeviceTaintRuleInvalid", message))
        elif tainted:
            taint, _ = tainted[0]
            message = f"{_others(len(tainted))} a taint that is not tolerated, such as {taint}"
            notes.append(Note("", "DeviceTaint", message))
        if dangling:
            message = f"{_others(dangling)} a counter that its pool does not publish"
            notes.append(Note("", "DevicePoolInvalid", message))
        if small:
            message = f"{_others(small)} too little of a capacity that is asked for, or none"
            notes.append(Note("", "OutOfDevices", message))
        if any(note.decisive for note in notes):
            candidates = 0
        shares = tuple(costs) if any(costs) and not option.admin else ()
        return option.count or max(matching, 1), candidates, shares, notes

    def _pool_notes(self, wants_all: bool) -> Iterable[Note]:
        for pool in self.device_set.pools.values():
            code = "DevicePoolIncomplete" if pool.fault in ("", INCOMPLETE) else "DevicePoolInvalid"
            if pool.fault:
                yield Note("", code, f"pool {pool} is unusable, as it {pool.fault}", wants_all)
            elif not pool.complete:
                yield Note("", code, f"pool {pool} {INCOMPLETE}", wants_all)


def _widened(devices: int, sets: Iterable[int]) -> int:
    return devices | union(each for each in sets if each & devices)


def _others(count: int) -> str:
    return "1 other has" if count == 1 else f"{count:,} others have"


def _usable_on(devices: list[Device], node: str) -> tuple[NodeTerm, ...] | None:
    terms = [device.reach for device in devices if isinstance(device.reach, NodeTerm)]
    if len(terms) < len(devices) or any(device.binds_to_node for device in devices):
        return (NodeTerm(fields=Selector((Requirement("metadata.name", "In", (node,)),))),)
    labels = dict.fromkeys(each for term in terms for each in term.labels.requirements)
    fields = dict.fromkeys(each for term in terms for each in term.fields.requirements)
    both = NodeTerm(Selector(tuple(labels)), Selector(tuple(fields)))
    return (both,) if labels or fields else None
