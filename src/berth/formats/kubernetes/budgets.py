"""PodDisruptionBudgets, as the number of pods that may be evicted now."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec

from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods import placement
from berth.model.gangs import Budget
from berth.model.pod import Pod
from berth.model.selectors import EVERYTHING, Labels, Selector

_PERCENTAGE = r"^[0-9]{1,3}%$"
Amount = Annotated[int, msgspec.Meta(ge=0)] | Annotated[str, msgspec.Meta(pattern=_PERCENTAGE)]


class BudgetSpec(schema.Fields, frozen=True):
    """The pods that a budget covers, and how many must stay."""

    selector: schema.LabelSelector | None = None
    min_available: Amount | None = None
    max_unavailable: Amount | None = None


class BudgetStatus(schema.Fields, frozen=True):
    """The disruption controller's count, which may be out of date."""

    observed_generation: int | None = None
    disruptions_allowed: schema.Int32 | None = None
    expected_pods: schema.Int32 | None = None


class DisruptionBudget(schema.Object, frozen=True):
    """A PodDisruptionBudget."""

    spec: BudgetSpec | None = None
    status: BudgetStatus | None = None

    @property
    def is_counted(self) -> bool:
        """`kubectl create --dry-run` writes a status of zeros, which nobody has counted."""
        status = self.status or BudgetStatus()
        blank = status.expected_pods == 0 and not status.disruptions_allowed
        return status.disruptions_allowed is not None and not blank


class BudgetCounter:
    """Pods by their labels, so that a budget looks only at those that it could select."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self._kinds: dict[tuple[str, ...], Counter[tuple[Labels, bool]]] = defaultdict(Counter)
        """By namespace, and by namespace, key and value: pods by labels and whether bound."""
        staying = (pod for pod in pods if not pod.terminating)
        counts = Counter((pod.namespace, pod.demand.labels, bool(pod.node)) for pod in staying)
        for (namespace, labels, bound), count in counts.items():
            for label in ((), *labels.items()):
                self._kinds[namespace, *label][labels, bound] = count

    def count(self, namespace: str, selector: Selector) -> tuple[int, int]:
        """The pods that it selects, and how many of those are bound."""
        exact = (r for r in selector.requirements if r.operator == "In" and len(r.values) == 1)
        labels = ((), *((each.key, *each.values) for each in exact))
        fewest = min((self._kinds[namespace, *label] for label in labels), key=len)
        selected = [(bound, n) for (own, bound), n in fewest.items() if selector.matches(own)]
        return sum(n for _, n in selected), sum(n for bound, n in selected if bound)


def budgets(budget: DisruptionBudget) -> Iterator[Budget]:
    """Like the API server, it allows nothing until the status has caught up with the spec."""
    metadata, status = budget.metadata, budget.status or BudgetStatus()
    lags = (status.observed_generation or 0) < (metadata.generation or 0)
    allowed = 0 if lags else max(status.disruptions_allowed or 0, 0)
    version = metadata.resource_version or ""
    yield Budget(budget.namespace, budget.name, _selector(budget), allowed, version)


def with_status(budget: DisruptionBudget, counter: BudgetCounter) -> DisruptionBudget:
    """As its controller would count it, taking every bound pod to be healthy."""
    spec = budget.spec or BudgetSpec()
    expected, healthy = counter.count(budget.namespace, _selector(budget))
    if spec.max_unavailable is not None:
        needed = max(expected - _scaled(spec.max_unavailable, expected), 0)
    else:
        needed = _scaled("100%" if spec.min_available is None else spec.min_available, expected)
    status = BudgetStatus(budget.metadata.generation, max(healthy - needed, 0), expected)
    return msgspec.structs.replace(budget, status=status)


def _scaled(amount: int | str, total: int) -> int:
    """A percentage rounds up."""
    return amount if isinstance(amount, int) else -(-int(amount.split("%")[0]) * total // 100)


def _selector(budget: DisruptionBudget) -> Selector:
    try:
        return placement.label_selector(budget.spec.selector if budget.spec else None)
    except placement.Unknown:
        return EVERYTHING  # Protecting too many pods is the safe mistake.
