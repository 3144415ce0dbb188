"""The engine's values, as results name them."""

from berth.engine.api import Estimate
from berth.model.answers import Start
from berth.model.pod import Pod
from berth.queues.tree import Application


def workload_name(pod: Pod) -> str:
    return f"{pod.owner.kind}/{pod.owner.name}" if pod.owner else f"Pod/{pod.name}"


def queue_name(application: Application) -> str | None:
    return None if application.refusal else application.path


def public_start(estimate: Estimate | None, now: float) -> Start | None:
    if estimate is None or estimate.after is None:
        return None
    time = estimate.start if estimate.is_known else None
    return Start(time, estimate.after.full_name, estimate.describe(now, None))
