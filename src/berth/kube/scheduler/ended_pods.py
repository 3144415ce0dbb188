"""The pods that ended while no leader counted them, from what the API server still remembers."""

import contextlib
import logging
from collections.abc import AsyncIterator
from datetime import datetime
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from berth.formats.kubernetes import schema
from berth.kube.api import PODS, ApiError, Client
from berth.kube.api.errors import UNDECODABLE
from berth.kube.api.pages import pages

log = logging.getLogger(__name__)

_FINISHED = "status.phase!=Pending,status.phase!=Running,status.phase!=Unknown"
_WATCH_SECONDS = 2
_ROUNDED_OFF = 0.5
"""Seconds, on average, since Kubernetes cuts its times short."""


class EndedPod(NamedTuple):
    """A pod's run, as its last version tells it."""

    stored: schema.Pod
    started: float
    ended: float
    is_evicted: bool


class _Terminated(msgspec.Struct, rename="camel"):
    finished_at: datetime | None = None


class _State(msgspec.Struct):
    terminated: _Terminated | None = None


class _Container(msgspec.Struct):
    state: _State | None = None


class _Condition(msgspec.Struct, rename="camel"):
    type: str = ""
    reason: str = ""
    last_transition_time: datetime | None = None


class _Status(msgspec.Struct, rename="camel"):
    phase: str = ""
    start_time: datetime | None = None
    conditions: list[_Condition] = []
    container_statuses: list[_Container] = []
    init_container_statuses: list[_Container] = []


class _Metadata(msgspec.Struct, rename="camel"):
    uid: str
    deletion_timestamp: datetime | None = None


class _Times(msgspec.Struct):
    metadata: _Metadata
    status: _Status


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


async def ended_pods(client: Client, version: str, since: float) -> dict[str, EndedPod]:
    """By UID, those that ran at `version` or later, and ended after `since`."""
    found: dict[str, EndedPod] = {}
    try:
        async for raw, is_deleted in _versions(client, version):
            if (run := _run_of(raw, is_deleted)) and run.ended - _ROUNDED_OFF > since:
                found[run.stored.metadata.uid or ""] = run
    except (ApiError, *UNDECODABLE) as error:
        log.warning("the use of pods that ended while nobody led is not counted: %s", error)
    return found


async def _versions(client: Client, version: str) -> AsyncIterator[tuple[bytes, bool]]:
    """Deleted pods are only in the changes, which are kept for a few minutes."""
    path = PODS.path("")
    query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": str(_WATCH_SECONDS)}
    try:
        if version:
            stream = client.stream(path, query, silence=2 * _WATCH_SECONDS)
            async with contextlib.aclosing(stream):
                async for lines in stream:
                    for event in (msgspec.json.decode(line, type=_Event) for line in lines):
                        if event.type == "ERROR":
                            raise ApiError.from_reply(f"watch {path}", bytes(event.object))
                        yield bytes(event.object), event.type == "DELETED"
            return
    except ApiError as error:
        if error.status != HTTPStatus.GONE:
            raise
    async for page in pages(client, path, {"fieldSelector": _FINISHED}):
        for item in page.items or ():
            yield bytes(item), False


def _run_of(raw: bytes, is_deleted: bool) -> EndedPod | None:
    """None if it never ran, still runs, or does not say when it ended."""
    times = msgspec.json.decode(raw, type=_Times)
    status, ended = times.status, times.metadata.deletion_timestamp if is_deleted else None
    if status.phase in ("Succeeded", "Failed"):  # It may have been deleted much later.
        states = (it.state for it in (*status.container_statuses, *status.init_container_statuses))
        ends = (it.terminated.finished_at for it in states if it and it.terminated)
        ended = max(filter(None, ends), default=None)
    conditions = {each.type: each for each in status.conditions}
    started = status.start_time or conditions.get("PodScheduled", _Condition()).last_transition_time
    if not (
        started and ended and (stored := msgspec.json.decode(raw, type=schema.Pod)).spec.node_name
    ):
        return None
    cause = conditions.get("DisruptionTarget", _Condition()).reason
    is_evicted = cause == "PreemptionByScheduler" and status.phase != "Succeeded"
    return EndedPod(
        stored, started.timestamp() + _ROUNDED_OFF, ended.timestamp() + _ROUNDED_OFF, is_evicted
    )
