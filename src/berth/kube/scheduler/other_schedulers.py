"""Noticing another scheduler at work on what should be Berth's alone.

Its pods are counted like any others, but two schedulers can give away the same room at once.
"""

import logging

from berth.engine.api import Engine
from berth.kube import metrics
from berth.kube.watch.scope import Scope
from berth.model.pod import Pod
from berth.model.resources import is_extended

log = logging.getLogger(__name__)


def warn_of_other_scheduler(engine: Engine, scope: Scope, pod: Pod, sent_to: str | None) -> None:
    """Judge a bound pod before the engine has it. `sent_to` is where Berth bound it, if it did."""
    where = {"pod": pod.full_name, "node": pod.node, "scheduler": pod.scheduler}
    if pod.uid in engine.tasks:
        if pod.node != sent_to:
            metrics.OTHER_SCHEDULERS.labels("name").inc()
            log.warning("another scheduler binds pods under Berth's name", extra=where)
    elif pod.node and pod.uid not in engine.cache.assignments and not scope.owns(pod):
        devices = [name for name in pod.demand.resources if is_extended(name)]
        node = engine.cluster.table.get(pod.node)
        if devices and node and scope.nodes.matches(node.labels):
            metrics.OTHER_SCHEDULERS.labels("devices").inc()
            log.warning(
                "another scheduler allocates devices on Berth's nodes",
                extra={**where, "devices": devices},
            )
