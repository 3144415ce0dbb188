"""An AdmissionReview in, and its answer out."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from http import HTTPStatus
from typing import Any

import msgspec

from berth.formats.errors import InputError
from berth.formats.kubernetes import schema
from berth.formats.kubernetes.schema import Path
from berth.formats.webhook.policy import Policy, Reach, is_tied_to_node
from berth.formats.webhook.rules import RULES, Case, Change, Refused
from berth.formats.yunikorn.config_maps import CONFIG_MAP_NAMES, ConfigMap
from berth.formats.yunikorn.reader import read_config_maps
from berth.model.queues import User

Json = dict[str, Any]

_TEMPLATE = ("spec", "template")
_POD_PATHS: dict[tuple[str, str], Path] = {
    ("", "Pod"): (),
    ("", "Binding"): (),  # The API server copies its annotations to the pod.
    ("", "ReplicationController"): _TEMPLATE,
    ("apps", "ReplicaSet"): _TEMPLATE,
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
}


class _Kind(schema.Fields, frozen=True):
    kind: str
    group: str = ""


class _UserInfo(schema.Fields, frozen=True):
    username: str = ""
    groups: tuple[str, ...] | None = None


class Request(schema.Fields, frozen=True):
    """The `request` of an AdmissionReview."""

    uid: str
    kind: _Kind
    user_info: _UserInfo
    name: str = ""
    namespace: str = ""
    object: Json | None = None
    old_object: Json | None = None


class _Review(schema.Fields, frozen=True):
    request: Request


class BadRequest(Exception):
    """It is no AdmissionReview, so there is nobody to answer."""


def read_request(body: bytes) -> Request:
    try:
        return msgspec.json.decode(body, type=_Review).request
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadRequest(f"this is not an AdmissionReview: {error}") from None


def review(request: Request, policy: Policy, *, mutating: bool) -> Json:
    """The AdmissionReview to send back. One that is not `mutating` only allows or refuses."""
    response: Json = {"uid": request.uid, "allowed": True}
    try:
        patch = _judge(request, policy)
    except (Refused, InputError) as cause:
        response |= _refusal(str(cause))
    except msgspec.ValidationError as cause:  # Routing fails open, and the check on stamps closed.
        why = f"Berth cannot read it: {cause}"
        response |= {"warnings": [why]} if mutating else _refusal(why)
    else:
        if patch and mutating:
            encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
            response |= {"patchType": "JSONPatch", "patch": encoded}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def _refusal(message: str) -> Json:
    return {"allowed": False, "status": {"code": HTTPStatus.FORBIDDEN, "message": message}}


def _judge(request: Request, policy: Policy) -> list[Json]:
    kind = request.kind.group, request.kind.kind
    if kind == ("", "ConfigMap") and policy.config_maps is not None:
        _check_queue_file(request, policy.config_maps, policy.reach)
    path = _POD_PATHS.get(kind)
    if path is None or policy.namespace in policy.reach.skipped:
        return []
    written, before = _at(request.object, path), _at(request.old_object, path)
    if written is None or _is_daemon(pod := msgspec.convert(written, schema.Pod)):
        return []
    old = None if before is None else msgspec.convert(before, schema.Pod)
    user = User(request.user_info.username, request.user_info.groups or ())
    case = Case(request.kind.kind, pod, old, written != before, user, policy, written)
    return list(_patch(written, path, [change for rule in RULES for change in rule(case)]))


def _check_queue_file(request: Request, stored: Mapping[str, ConfigMap], reach: Reach) -> None:
    """Raises an error unless it can be used together with the other ConfigMap."""
    if request.name in CONFIG_MAP_NAMES and request.object:
        body = msgspec.convert(request.object, schema.ConfigMap)
        new = {request.name: ConfigMap(request.name, body.data or {}, body.binary_data or {})}
        try:
            read_config_maps(*map({**stored, **new}.get, CONFIG_MAP_NAMES))
        except InputError as error:
            if reach.authenticated or error.file == request.name:
                raise
            # The cause could quote the stored file's quotas.
            raise Refused(f"{error.file} cannot be used; `berth queues check` says why") from None


def _is_daemon(pod: schema.Pod) -> bool:
    """Naming such an owner is not enough: only a pinned pod's stamp is never trusted."""
    owners = {owner.kind for owner in pod.metadata.owner_references or ()}
    return "DaemonSet" in owners and is_tied_to_node(pod)


def _at(value: Any, path: Path) -> Json | None:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else None


def _patch(written: Json, root: Path, changes: Iterable[Change]) -> Iterator[Json]:
    """JSON Patch cannot add below what is missing, so each missing mapping is added first."""
    made: set[Path] = set()
    for path, value in changes:
        parent: Any = written
        for depth, key in enumerate(path[:-1], 1):
            parent = parent[key] if isinstance(key, int) else (parent or {}).get(key)
            if parent is None and path[:depth] not in made:
                made.add(path[:depth])
                yield _add((*root, *path[:depth]), {})
        yield _add((*root, *path), value)


def _add(path: Path, value: object) -> Json:
    steps = (str(key).replace("~", "~0").replace("/", "~1") for key in path)
    return {"op": "add", "path": "/" + "/".join(steps), "value": value}
