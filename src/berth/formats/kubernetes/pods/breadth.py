"""How much one pod may ask for. Kubernetes sets no bound, and the work grows with the square."""

from berth.formats.kubernetes import schema
from berth.model.demand import Demand
from berth.model.refusal import Refusal

MOST_CONTAINERS = 256
MOST_RESOURCES = 64
MOST_SPREADS = 32


def too_broad(spec: schema.PodSpec, demand: Demand) -> tuple[Refusal, ...]:
    for count, what, most in (
        (len(spec.every_container), "containers", MOST_CONTAINERS),
        (len(demand.resources), "kinds of resource", MOST_RESOURCES),
        (len(demand.spread), "spread constraints", MOST_SPREADS),
    ):
        if count > most:
            message = f"it has {count:,} {what}; the limit is {most}"
            return (Refusal("PodTooLarge", message, final=True),)
    return ()
