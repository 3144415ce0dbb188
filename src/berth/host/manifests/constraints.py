"""The constraints that Berth does not model, as `berth apply` takes them.

Most choose among nodes, and one machine is within one rack or pool. But a job that ran without its
share of a card, or without the rest of its gang, would give a wrong result.
"""

from berth.formats.files.inventory import Entry
from berth.formats.objects.unmodelled import CONSTRAINTS
from berth.formats.workloads.batch import Job
from berth.model.gangs import Gang
from berth.model.pod import Pod


def _prefixes(*keys: str) -> tuple[str, ...]:
    return tuple(CONSTRAINTS[key].phrase.partition("{}")[0] for key in keys)


_SHARES = _prefixes("gpu-fraction", "gpu-memory")
_GANGS = _prefixes("pod-group-name", "kai.scheduler/batch-min-member")
"""Every convention's group has the phrase of the first."""
_NESTED_GANGS = (
    "subGroupPolicy",
    "parentCompositePodGroupName",
    *_prefixes("gang.scheduling.koordinator.sh/groups"),
)


def unapplied_constraints(entry: Entry, pod: Pod, gang: Gang | None) -> list[str]:
    """Raises `InputError` for one that the job cannot do without."""
    of_gang = gang.unmodelled if gang else ()
    phrases = [*pod.unmodelled, *(f"{each} of its gang" for each in of_gang)]
    needed = [each for each in phrases if each.startswith((*_SHARES, *_NESTED_GANGS))]
    if gang is None:
        needed += (each for each in pod.unmodelled if each.startswith(_GANGS))
        group = entry.object.spec.scheduling if isinstance(entry.object, Job) else None
        if group and group.scheduling_policy and group.scheduling_policy.gang:
            needed.append("the gang of its spec.scheduling")
    if needed:
        raise entry.document.error(("spec",), f"{entry}: {needed[0]} cannot be honoured here")
    return phrases
