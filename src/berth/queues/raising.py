"""Which limits to raise, and how far, so that a job is admitted. Each is tried on the queues."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from berth.model.frozen import FrozenMap
from berth.model.resources import MAX_AMOUNT, ON_NODES, PODS, describe_amount
from berth.queues.charges import QuotaNeed
from berth.queues.policy import Raise
from berth.queues.quota import Quota, breaches
from berth.queues.sharing import source
from berth.queues.tree import Account, Queue

_MOST_RAISES = 32

OnUndo = Callable[[Callable[[], object]], object]


class Raising:
    """It changes the queues, and hands the way back to `on_undo`."""

    def __init__(self, quota: Quota, queues: Mapping[str, Queue], on_undo: OnUndo) -> None:
        self._quota, self._queues, self._on_undo = quota, queues, on_undo

    def until_admitted(self, needs: Sequence[QuotaNeed], leaf: Queue) -> list[Raise] | None:
        """Every account that would refuse is raised, so no child ends up above its parent."""
        raised: dict[tuple[Account, str, str], Raise] = {}
        for _ in range(_MOST_RAISES):
            found = ((need, *breach) for need in needs for breach in breaches(need))
            if (first := next(found, None)) is None:
                return list(raised.values())
            steps = self._raises(*first, leaf)
            if all(raised.get(step[:3]) == step for step in steps):
                return None
            for step in steps:
                raised[step[:3]] = step
                self._apply(step)
            self.divide_anew()
        return None

    def divide_anew(self) -> None:
        for account, most in self._quota.policy.maxima().items():
            old = account.maximum
            kept = {name: old[name] if ON_NODES in name else MAX_AMOUNT for name in old}
            self._set(account, "maximum", FrozenMap({**kept, **most}))

    def _raises(
        self, need: QuotaNeed, account: Account, resource: str | None, leaf: Queue
    ) -> list[Raise]:
        if resource is None:
            count = len(account.holders) + 1
            return [Raise(account, "maxapplications", "", count, "max_applications")]
        total = account.used.get(resource, 0) + need.least[resource]
        if ON_NODES in resource:  # A limit of no pods is a queue's node affinity.
            is_affinity = resource.startswith(PODS + ON_NODES)
            return [] if is_affinity else [Raise(account, "limit", resource, total)]
        return self._quota.policy.raises(account, resource, total, leaf)

    def _apply(self, step: Raise) -> None:
        account, _, resource, amount, field = step
        queue = self._queues[account.queue]

        def raised(amounts: Mapping[str, int]) -> FrozenMap[int]:
            return FrozenMap({**amounts, resource: amount})

        spec = queue.spec
        if field == "max_applications":
            self._set(account, field, amount)
        elif field == "maximum":
            self._set(account, field, raised(account.maximum))
            if account.moves and ON_NODES not in resource:
                spec = replace(spec, maximum=raised(spec.maximum))
        elif field == "guaranteed":
            own = replace(source(queue), entitlement=raised(source(queue).entitlement))
            spec = replace(spec, guaranteed=raised(spec.guaranteed), source=own)
            for bound_by_it in queue.limit_accounts.values():
                self._set(bound_by_it, "maximum", spec.guaranteed)
        elif field == "withheld":
            own = replace(source(queue), withheld=raised(source(queue).withheld))
            spec = replace(spec, source=own)
        else:
            spec = replace(spec, source=replace(source(queue), weight=amount))
        self._set(queue, "spec", spec)

    def _set(self, holder: object, name: str, value: object) -> None:
        self._on_undo(partial(setattr, holder, name, getattr(holder, name)))
        setattr(holder, name, value)


def in_words(raises: Iterable[Raise]) -> str:
    def figure(step: Raise) -> str:
        if step.field in ("weight", "max_applications"):
            return f"{step.amount:,}"
        return describe_amount(step.resource, step.amount, step.amount)

    parts = (f"the {step.word} of {step.account} to {figure(step)}" for step in raises)
    return f"raise {', and '.join(parts)}"
