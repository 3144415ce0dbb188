"""YuniKorn's queue metrics. A queue can be named after a user, so they are served guarded."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from berth.engine.api import Engine, QueueView
from berth.kube.scheduler.waiting import QueueCounters
from berth.queues.states import ApplicationState
from berth.web.yunikorn.queues import maximum_of, paced_tree
from berth.web.yunikorn.wire import Pacer, amounts

_State = ApplicationState
_ACTIVE = (_State.NEW, _State.ACCEPTED, _State.RUNNING, _State.COMPLETING, _State.FAILING)
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


async def text(engine: Engine, counters: QueueCounters, pacer: Pacer) -> str:
    """In Prometheus's format, written here as its client cannot pause between queues."""
    views = (await paced_tree(engine, pacer)).walk()
    lines = ["# TYPE yunikorn_queue_resource gauge"]
    async for view in pacer.over(views):
        lines += _resources(engine, view)
    lines.append("# TYPE yunikorn_queue_app gauge")
    async for queue in pacer.over(engine.applications.tree.root.walk()):
        states = Counter(application.state for application in queue.applications)
        for each in () if queue.spec.is_parent else _ACTIVE:
            labels = {"queue": queue.spec.path, "state": each.lower()}
            lines.append(_sample("queue_app", labels, states[each]))
    lines.append("# TYPE yunikorn_queue_app_total counter")
    async for (path, end), count in pacer.over(counters.applications.items()):
        lines.append(_sample("queue_app_total", {"queue": path, "state": end}, count))
    # Two queues may come to one name.
    families: dict[str, Counter[str]] = {}
    async for (path, change), count in pacer.over(counters.pods.items()):
        name = f"{re.sub('[^a-zA-Z0-9_:]', '_', path)}_queue_container"
        families.setdefault(name, Counter())[change] += count
    async for name, counts in pacer.over(families.items()):
        lines.append(f"# TYPE yunikorn_{name} counter")
        lines += (_sample(name, {"state": change}, count) for change, count in counts.items())
    return "\n".join([*lines, ""])


def _resources(engine: Engine, view: QueueView) -> Iterator[str]:
    spec = view.spec
    maximum = maximum_of(engine, spec)
    # A series that vanished when it fell to zero would leave a gap in a graph.
    zeros = dict.fromkeys([*maximum, *spec.guaranteed, *view.used, *view.demand], 0)
    states: dict[str, Mapping[str, int]] = {
        "guaranteed": spec.guaranteed,
        "max": maximum,
        "allocated": {**zeros, **view.used},
        "pending": {**zeros, **view.demand},
        "maxRunningApps": {"apps": spec.max_applications},
    }
    for kind, resources in states.items():
        for name, amount in amounts(resources).items():
            labels = {"queue": spec.path, "resource": name, "state": kind}
            yield _sample("queue_resource", labels, amount)


def _sample(name: str, labels: Mapping[str, str], value: int) -> str:
    pairs = ",".join(f'{key}="{each.translate(_ESCAPES)}"' for key, each in labels.items())
    return f"yunikorn_{name}{{{pairs}}} {value}"
