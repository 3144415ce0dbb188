"""YuniKorn's task groups: a gang that a pod describes in an annotation, with a template for each
role, since most of its members may not exist yet."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any

import msgspec

from berth.formats.gangs.conventions import Convention
from berth.formats.kubelet.containers import pinned_details
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.pods.requests import too_broad
from berth.formats.topology.constraints import Position, asked
from berth.formats.yunikorn.submissions import APPLICATION, YUNIKORN
from berth.model.frozen import Value, of_type
from berth.model.gangs import MOST_PLACEHOLDERS, Gang, Role
from berth.model.pod import Pod
from berth.model.quantities import QuantityError, read_list
from berth.model.refusal import Refusal
from berth.model.shares import Shares

TASK_GROUPS = YUNIKORN + "task-groups"
TASK_GROUP_NAME = YUNIKORN + "task-group-name"
PARAMETERS = YUNIKORN + "schedulingPolicyParameters"

MOST_GROUPS = 256

_TIMEOUT = re.compile(r"\+?0*([1-9][0-9]{0,8})")


class TaskGroup(schema.Fields, frozen=True):
    """One entry of the annotation: a role, its minimum, and what each member asks for."""

    name: Annotated[str, msgspec.Meta(min_length=1)]
    min_member: Annotated[int, msgspec.Meta(gt=0)]
    min_resource: schema.ResourceList
    labels: schema.StringMap | None = None
    annotations: schema.StringMap | None = None
    node_selector: schema.StringMap | None = None
    tolerations: tuple[schema.Toleration, ...] | None = None
    affinity: schema.Affinity | None = None
    topology_spread_constraints: tuple[schema.SpreadConstraint, ...] | None = None


_SPELLINGS = {name.lower(): name for name in TaskGroup.__struct_encode_fields__}


class Declaration(Value, frozen=True):
    """What the annotation comes to, for the pod that carries it."""

    gang: Gang | None = None
    warnings: tuple[str, ...] = ()
    obstacles: tuple[Refusal, ...] = ()
    unmodelled: tuple[str, ...] = ()


class Malformed(Exception):
    """YuniKorn would not read it either."""


def read_task_groups(text: str) -> list[TaskGroup]:
    """As in Go, the case of a group's keys does not matter."""
    try:
        written = msgspec.json.decode(text, type=list[dict[str, Any]] | None) or ()
        respelt = [{_SPELLINGS.get(k.lower(), k): v for k, v in each.items()} for each in written]
        groups = msgspec.convert(respelt, list[TaskGroup])
        problem = next(_problems(groups), None)
    except (msgspec.DecodeError, UnicodeError, QuantityError, RecursionError) as error:
        problem = str(error).replace("`", "")
    if problem:
        raise Malformed(problem[:200])
    return groups


def write_task_groups(groups: Iterable[TaskGroup]) -> str:
    return msgspec.json.encode(list(groups)).decode()


def declare(
    convert: Callable[[schema.Pod], Pod],
    namespace: str,
    application: str,
    text: str,
    parameters: str,
    pinned: bool,
) -> Declaration:
    """`convert` reads a role's template as it would a real pod.

    A group gives only a size, so its members are taken to be `pinned` if the declaring pod is.
    """
    try:
        groups = read_task_groups(text)
    except Malformed as cause:
        return Declaration(warnings=(f"{TASK_GROUPS} is ignored, and no gang is formed: {cause}",))
    if not groups:
        return Declaration()
    minimum = sum(group.min_member for group in groups)
    for count, what, most in (
        (len(groups), "task groups", MOST_GROUPS),
        (minimum, "members in its task groups", MOST_PLACEHOLDERS),
    ):
        if count > most:
            message = f"it has {count:,} {what}; the limit is {most:,}"
            return Declaration(obstacles=(Refusal("GangTooLarge", message, final=True),))
    roles, unmodelled, warnings = [], list[str](), list[str]()
    for group in groups:
        written = placeholder(group, namespace, application)
        template = convert(written)
        if refusals := too_broad(written.spec, template.demand):
            return Declaration(obstacles=refusals)
        wish = asked(written.metadata, template.demand, Position(group.name)).topology
        details: tuple[Value, ...] = pinned_details(group.min_resource) if pinned else ()
        if shares := of_type(Shares, template.details):
            details += (shares,)
        for fault in template.obstacles[:1]:
            warnings.append(f'the task group "{group.name[:80]}" holds no cards: {fault.message}')
        roles.append(Role(group.name, group.min_member, template.demand, wish, details))
        unmodelled += template.unmodelled
    gang = Gang(namespace, Convention.APPLICATION.gang(application), minimum, tuple(roles), "Soft")
    gang, ignored = _with_parameters(gang, parameters)
    warnings += (f'"{each[:80]}" in {PARAMETERS} is ignored' for each in ignored[:3])
    return Declaration(gang, tuple(warnings), unmodelled=tuple(unmodelled))


def _problems(groups: list[TaskGroup]) -> Iterator[str]:
    seen = set()
    for group in groups:
        if group.name in seen:
            yield f'two groups are named "{group.name}"'
        if any(amount < 0 for amount in read_list(group.min_resource).values()):
            yield f'the group "{group.name}" has a negative minResource'
        seen.add(group.name)


def placeholder(group: TaskGroup, namespace: str, application: str) -> schema.Pod:
    """YuniKorn labels its placeholders with their application, which only rules can notice."""
    labels = group.labels or {}
    annotations = {**(group.annotations or {}), TASK_GROUPS: None}  # Gangs do not nest.
    if group.affinity or group.topology_spread_constraints:
        labels = {APPLICATION: application, "applicationId": application, **labels}
    return schema.Pod(
        schema.Metadata(namespace=namespace, labels=labels, annotations=annotations),
        schema.PodSpec(
            (schema.Container(group.name, resources=schema.Requirements(group.min_resource)),),
            node_selector=group.node_selector,
            affinity=group.affinity,
            tolerations=group.tolerations,
            topology_spread_constraints=group.topology_spread_constraints,
        ),
    )


def _with_parameters(gang: Gang, parameters: str) -> tuple[Gang, list[str]]:
    """The gang, and the parameters that mean nothing."""
    ignored = []
    for parameter in parameters.split():
        key, _, value = parameter.partition("=")
        if key == "gangSchedulingStyle" and value in ("Soft", "Hard"):
            gang = msgspec.structs.replace(gang, style=value)
        elif key == "placeholderTimeoutInSeconds" and (seconds := _TIMEOUT.fullmatch(value)):
            gang = msgspec.structs.replace(gang, timeout=float(seconds[1]))
        else:
            ignored.append(parameter)
    return gang, ignored
