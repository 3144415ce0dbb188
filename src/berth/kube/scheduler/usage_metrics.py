"""Use over time as metrics. They name queues and users, so they are served guarded."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from berth.engine.api import Engine
from berth.model.usage import IDLE, Amounts
from berth.operations.waiting import steady_time

USED, LOST, LEFT_IDLE, BUDGET = (
    "berth_usage_seconds_total",
    "berth_evicted_gpu_seconds_total",
    "berth_idle_gpu_seconds_total",
    "berth_budget_left_gpu_seconds",
)
LABELS = {
    USED: ("queue", "user", "model", "resource"),
    LOST: ("queue", "user", "model"),
    LEFT_IDLE: (),
    BUDGET: ("queue", "user", "period"),
}


class UsageMetrics(Collector):
    """The counters start anew with each leader."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def collect(self) -> Iterator[Metric]:
        self._engine.accounting.history(steady_time())
        totals = dict(self._engine.applications.meter.totals)
        idle = totals.pop(IDLE, Amounts()).gpus
        yield CounterMetricFamily(LEFT_IDLE, "GPUs that were free while pods waited for one.", idle)
        used = CounterMetricFamily(USED, "GPUs, cores and GiB that pods held.", labels=LABELS[USED])
        lost = CounterMetricFamily(LOST, "GPUs of runs that were evicted.", labels=LABELS[LOST])
        for key, amounts in totals.items():
            for resource, amount in zip(("gpu", "cpu", "memory_gib"), amounts, strict=False):
                used.add_metric((*key, resource), amount)
            lost.add_metric(key, amounts.lost)
        left = GaugeMetricFamily(BUDGET, "What is left of a budget.", labels=LABELS[BUDGET])
        for ((queue, user), budget, _), seconds in self._engine.accounting.budgets():
            left.add_metric((queue, user or "", budget.period), seconds)
        yield from (used, lost, left)
