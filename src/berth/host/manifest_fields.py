"""The fields of a Pod or Job that `berth apply` can vouch for. Any other is refused by name."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from berth.formats.inventory import Entry
from berth.formats.schema import Path


class _Fields(NamedTuple):
    """Each is a list of names."""

    honoured: str
    harmless: str = ""
    """They say where or beside what a pod runs on a cluster, or concern its image."""
    unenforced: str = ""
    """They only take rights from a process. It runs with its user's, and that is warned of."""


_JOB = _Fields(
    "activeDeadlineSeconds backoffLimit backoffLimitPerIndex completionMode completions"
    " maxFailedIndexes parallelism podFailurePolicy successPolicy suspend template",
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
    "args command env envFrom name resources restartPolicy securityContext volumeMounts workingDir",
    "image imagePullPolicy ports readinessProbe resizePolicy stdinOnce terminationMessagePath"
    " terminationMessagePolicy",
)
_SECURITY = _Fields(
    "privileged runAsGroup runAsNonRoot runAsUser",
    "fsGroup fsGroupChangePolicy procMount seLinuxChangePolicy supplementalGroupsPolicy"
    " windowsOptions",
    "allowPrivilegeEscalation appArmorProfile capabilities readOnlyRootFilesystem seLinuxOptions"
    " seccompProfile",
)
_MOUNT = _Fields("mountPath name readOnly subPath subPathExpr", "", "recursiveReadOnly")
_DEFAULTS: Mapping[str, object] = {
    "allowPrivilegeEscalation": True,
    "mountPropagation": "None",
    "recursiveReadOnly": "Disabled",
}
"""Where a field's absence is not the same as false."""


def check_fields(entry: Entry) -> list[str]:
    """What the job will run without. Raises `InputError` for what would change its result."""
    unenforced: dict[str, None] = {}
    for path, part, fields in _parts(entry):
        for name, value in part.items():
            if value in (None, "", [], {}, _DEFAULTS.get(name, False)):
                continue
            if name in fields.unenforced.split():
                unenforced[f"its {name}"] = None
            elif name not in (*fields.honoured.split(), *fields.harmless.split()):
                raise entry.document.error(
                    (*path, name), f"{entry}: {name} cannot be honoured here"
                )
        if fields is _SECURITY and (other := _other_identity(part)):
            cause = f"{other} cannot be honoured: a job runs as you, user {os.geteuid()}"
            raise entry.document.error((*path, other), f"{entry}: {cause}")
    return list(unenforced)


def _parts(entry: Entry) -> Iterator[tuple[Path, dict[str, Any], _Fields]]:
    path: Path = ("spec",)
    spec = _mapping(entry.document.decode(dict[str, Any]), "spec")
    if entry.key.kind == "Job":
        yield path, spec, _JOB
        path, spec = (*path, "template", "spec"), _mapping(_mapping(spec, "template"), "spec")
    yield path, spec, _POD
    yield (*path, "securityContext"), _mapping(spec, "securityContext"), _SECURITY
    for section in ("initContainers", "containers"):
        for place, container in enumerate(spec.get(section) or ()):
            own = (*path, section, place)
            yield own, container, _CONTAINER
            yield (*own, "securityContext"), _mapping(container, "securityContext"), _SECURITY
            for number, mount in enumerate(container.get("volumeMounts") or ()):
                yield (*own, "volumeMounts", number), mount, _MOUNT


def _mapping(parent: dict[str, Any], name: str) -> dict[str, Any]:
    return value if isinstance(value := parent.get(name), dict) else {}


def _other_identity(context: dict[str, Any]) -> str | None:
    """The first field that asks for another user, or more rights, than the submitter's."""
    user = os.geteuid()
    differs = {
        "runAsUser": context.get("runAsUser") not in (None, user),
        "runAsGroup": context.get("runAsGroup") not in (None, os.getegid()),
        "runAsNonRoot": context.get("runAsNonRoot") and user == 0,
        "privileged": context.get("privileged") and user != 0,
        "capabilities": _mapping(context, "capabilities").get("add") and user != 0,
    }
    return next((name for name, holds in differs.items() if holds), None)
