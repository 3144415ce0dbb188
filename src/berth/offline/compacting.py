"""`plan --compact`, as results."""

from berth.engine.api import Engine, proposals
from berth.offline import results
from berth.offline.wording import workload_name
from berth.queues.order import rank
from berth.queues.states import Stage


def compactions(engine: Engine) -> list[results.Compaction]:
    waiting = (task for task in engine.tasks.values() if task.stage is Stage.WAITING)
    return [
        results.Compaction(
            places[0].pod.namespace,
            workload_name(places[0].pod),
            {place.pod.name: place.node for place in places},
            tuple(
                results.Move(pod.namespace, pod.name, pod.node or "", to, pod.owner is not None)
                for pod, to in moves
            ),
        )
        for places, moves in proposals(engine, sorted(waiting, key=lambda task: rank(task.pod)))
    ]
