"""Puts the cluster together. The order of the steps fixes what each seed gives."""

from tests.support.busy import history, nodes, running, waiting
from tests.support.busy.draft import Draft

OPTIONS = ("no-queues", "no-topology", "no-history", *(f"no-{kind}" for kind in waiting.KINDS))
"""To find what costs time. Each leaves something out, and changes no other work."""


def generate(size, seed, options=(), *, backlog=1):
    """A Kubernetes List with about `size` nodes. `backlog` multiplies the work that waits.

    The objects share parts, so copy before changing one.
    """
    if unknown := set(options) - set(OPTIONS):
        raise ValueError(f"{sorted(unknown)} are not among {OPTIONS}")
    draft = Draft(size, seed, options)
    nodes.add_all(draft)
    if "no-queues" not in options:
        text = draft.teams.queue_file()
        draft.add("ConfigMap", "yunikorn-configs", "yunikorn", data={"queues.yaml": text})
    running.add_all(draft)
    waiting.add_all(draft, backlog)
    if not {"no-queues", "no-history"} & set(options):
        history.add_all(draft)
    return {"apiVersion": "v1", "kind": "List", "items": draft.items}
