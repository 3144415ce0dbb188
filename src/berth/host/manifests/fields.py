"""The fields and constraints of a Pod or Job that `berth apply` runs it without."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from berth.formats.files.inventory import Entry
from berth.formats.objects.unmodelled import CONSTRAINTS, KAI_GANG
from berth.formats.workloads.batch import Job
from berth.model.fractions import Fraction
from berth.model.frozen import of_type
from berth.model.gangs import Gang
from berth.model.pod import Pod


class _Fields(NamedTuple):
    """Each is a list of names."""

    honoured: str
    harmless: str = ""
    """They say where or beside what a pod runs on a cluster, or concern its image."""


_JOB = _Fields(
    "activeDeadlineSeconds backoffLimit backoffLimitPerIndex completionMode completions"
    " maxFailedIndexes parallelism podFailurePolicy scheduling successPolicy suspend template",
    "managedBy manualSelector podReplacementPolicy selector ttlSecondsAfterFinished",
)
_POD = _Fields(
    "activeDeadlineSeconds containers initContainers overhead priority priorityClassName"
    " resourceClaims resources restartPolicy schedulingGroup securityContext"
    " terminationGracePeriodSeconds volumes workloadRef",
    "affinity automountServiceAccountToken dnsPolicy enableServiceLinks hostIPC hostNetwork hostPID"
    " hostUsers imagePullSecrets nodeName nodeSelector os preemptionPolicy readinessGates"
    " runtimeClassName schedulerName serviceAccount serviceAccountName shareProcessNamespace"
    " tolerations topologySpreadConstraints",
)
_CONTAINER = _Fields(
    "args command env envFrom name resources securityContext volumeMounts workingDir",
    "image imagePullPolicy ports readinessProbe resizePolicy stdinOnce terminationMessagePath"
    " terminationMessagePolicy",
)
_SECURITY = _Fields(
    "",
    "fsGroup fsGroupChangePolicy procMount seLinuxChangePolicy supplementalGroupsPolicy"
    " windowsOptions",
)
_MOUNT = _Fields("mountPath name readOnly subPath subPathExpr")
_DEFAULTS: Mapping[str, object] = {
    "allowPrivilegeEscalation": True,
    "mountPropagation": "None",
    "recursiveReadOnly": "Disabled",
}
"""Where a field's absence is not the same as false."""


def unapplied_fields(entry: Entry) -> list[str]:
    names: dict[str, None] = {}
    for part, fields in _parts(entry):
        known = {*fields.honoured.split(), *fields.harmless.split()}
        for name, value in part.items():
            if name not in known and not _holds_anyway(name, value):
                names[f"its {name}"] = None
    return list(names)


def _holds_anyway(name: str, value: object) -> bool:
    """A job has its submitter's identity and rights."""
    user = os.geteuid()
    actual = {"runAsUser": user, "runAsGroup": os.getegid()}
    if name in actual:
        return value in (None, actual[name])
    if name == ("privileged" if user == 0 else "runAsNonRoot"):
        return True
    return value in (None, "", [], {}, _DEFAULTS.get(name, False))


def _parts(entry: Entry) -> Iterator[tuple[dict[str, Any], _Fields]]:
    spec = _mapping(entry.document.decode(dict[str, Any]), "spec")
    if entry.key.kind == "Job":
        yield spec, _JOB
        spec = _mapping(_mapping(spec, "template"), "spec")
    yield spec, _POD
    yield _mapping(spec, "securityContext"), _SECURITY
    for container in (*(spec.get("initContainers") or ()), *(spec.get("containers") or ())):
        yield container, _CONTAINER
        yield _mapping(container, "securityContext"), _SECURITY
        for mount in container.get("volumeMounts") or ():
            yield mount, _MOUNT


def _mapping(parent: dict[str, Any], name: str) -> dict[str, Any]:
    return value if isinstance(value := parent.get(name), dict) else {}


def _prefixes(*keys: str) -> tuple[str, ...]:
    return tuple(CONSTRAINTS[key].phrase.partition("{}")[0] for key in keys)


_SHARES = _prefixes("gpu-fraction", "gpu-memory")
_NESTED_GANGS = (
    "parentCompositePodGroupName",
    *_prefixes("gang.scheduling.koordinator.sh/groups"),
)


def unapplied_constraints(entry: Entry, pod: Pod, gang: Gang | None) -> list[str]:
    """Those that Berth does not model. Raises `InputError` for one that the job needs.

    Most choose among nodes, and one machine is within one rack or pool. But a job that ran without
    its share of a card, or without the rest of its gang, would give a wrong result.
    """
    of_gang = gang.unmodelled if gang else ()
    phrases = [*pod.unmodelled, *(f"{each} of its gang" for each in of_gang)]
    needed = [each for each in phrases if each.startswith((*_SHARES, *_NESTED_GANGS))]
    if gang and gang.subgroups:
        needed.append("subGroupPolicy of its gang")
    own = pod.membership.topology if pod.membership else ()
    stated = (*own, *(gang.topology if gang else ()))
    phrases += sorted({f'its topology by "{each.key}"' for each in stated if each.required})
    if of_type(Fraction, pod.details):
        needed.append("its fraction of a GPU")
    if gang is None:
        needed += (each for each in pod.unmodelled if each.startswith(KAI_GANG))
        group = entry.object.spec.scheduling if isinstance(entry.object, Job) else None
        if group and group.scheduling_policy and group.scheduling_policy.gang:
            needed.append("the gang of its spec.scheduling")
    if needed:
        raise entry.error(f"{entry}: {needed[0]} cannot be honoured here")
    return phrases
