"""The routes: what each one looks up, and how it fails."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from http import HTTPStatus

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from berth.engine.api import Engine
from berth.formats.yunikorn.nodes import MAX_BYTES, TOO_LARGE
from berth.formats.yunikorn.reader import judge, read_text
from berth.kube.configuration import Configuration
from berth.kube.scheduler.driver import Driver
from berth.kube.scheduler.service import Service
from berth.model.queues import DEFAULT_QUEUES, QUEUE_NAME, QUEUE_NAME_RULE
from berth.queues.states import ApplicationState
from berth.queues.tree import Application, Queue
from berth.web.server import HEADERS, reply
from berth.web.yunikorn import metrics, queues, workloads
from berth.web.yunikorn.queues import config_as_json, config_as_yaml
from berth.web.yunikorn.wire import PARTITION, Failure, Json, Pacer, present

Handler = Callable[[web.Request], Awaitable[object]]

_State = ApplicationState
_ACTIVE = set(_State) - {*workloads.ENDED, _State.EXPIRED}
_GROUPS = {
    "active": _ACTIVE,
    "rejected": {_State.REJECTED},
    "completed": {_State.COMPLETED, _State.FAILED},
}


def routes(service: Service, configuration: Configuration) -> list[web.RouteDef]:
    api, inside = _Api(service, configuration), "/partition/{partition}"
    table: dict[str, Handler] = {
        "/clusters": api.clusters,
        "/partitions": api.partitions,
        "/config": api.config,
        "/metrics": api.metrics,
        "/scheduler/healthcheck": api.health,
        inside + "/queues": api.queues,
        inside + "/queue/{queue}": api.queue,
        inside + "/queue/{queue}/applications": api.applications,
        inside + "/queue/{queue}/applications/{state}": api.applications,
        inside + "/queue/{queue}/application/{application}": api.application,
        inside + "/applications/{state}": api.applications,
        inside + "/application/{application}": api.application,
        inside + "/nodes": api.nodes,
        inside + "/node/{node}": api.node,
        inside + "/usage/{kind:user|group}s": api.usage,
        inside + "/usage/{kind:user|group}/{name}": api.usage,
    }
    return [
        *(web.get(f"/ws/v1{path}", partial(_answer, each)) for path, each in table.items()),
        web.post("/ws/v1/validate-conf", partial(_answer, api.validate)),
    ]


async def _answer(handler: Handler, request: web.Request) -> web.Response:
    try:
        if request.match_info.get("partition", PARTITION) != PARTITION:
            raise _not_found("Partition")
        answer = await handler(request)
    except Failure as failure:
        status, said = failure.status, str(failure)
        return reply({"status_code": status, "message": said, "description": said}, status)
    return answer if isinstance(answer, web.Response) else reply(answer)


def _not_found(what: str) -> Failure:
    return Failure(HTTPStatus.NOT_FOUND, f"{what} not found")


def _check(name: str, description: str, problem: str | None) -> Json:
    verdict = {"Name": name, "Succeeded": not problem, "Description": description}
    return verdict | present(DiagnosisMessage=problem)


class _Api:
    def __init__(self, service: Service, configuration: Configuration) -> None:
        self._service, self._configuration = service, configuration
        self._parsing = asyncio.Lock()
        """A large file takes a thread a while, and each thread slows the decisions."""

    @property
    def _engine(self) -> Engine:
        if isinstance(term := self._service.leading(), str):
            raise Failure(HTTPStatus.SERVICE_UNAVAILABLE, term)
        if lag := term.view.lag:
            raise Failure(HTTPStatus.SERVICE_UNAVAILABLE, f"not caught up: {lag}")
        return term.engine

    async def clusters(self, _: web.Request) -> object:
        return [{"partition": PARTITION, "clusterName": "kubernetes"}]

    async def partitions(self, _: web.Request) -> object:
        return [queues.partition(self._engine, self._configuration.settings.cluster_id)]

    async def config(self, request: web.Request) -> object:
        if unusable := self._configuration.unusable:
            raise Failure(HTTPStatus.SERVICE_UNAVAILABLE, unusable)
        in_force = self._configuration.queues or DEFAULT_QUEUES
        async with self._parsing:
            if request.headers.get("Accept") == "application/json":
                return await asyncio.to_thread(config_as_json, in_force)
            text = await asyncio.to_thread(config_as_yaml, in_force)
        return web.Response(text=text, content_type="application/x-yaml", headers=HEADERS)

    async def validate(self, request: web.Request) -> object:
        try:
            body = await request.clone(client_max_size=MAX_BYTES).read()
        except web.HTTPRequestEntityTooLarge:
            return {"allowed": False, "reason": TOO_LARGE}
        async with self._parsing:
            read = partial(read_text, body.decode(errors="replace"))
            verdict = await asyncio.to_thread(judge, read)
        return {"allowed": verdict.valid} | present(reason=verdict.error and str(verdict.error))

    async def metrics(self, _: web.Request) -> object:
        """A standby has none, yet is no failed scrape."""
        term, text = self._service.leading(), ""
        if isinstance(term, Driver) and not term.view.lag:
            text = await metrics.text(term.engine, term.counters, Pacer())
        return web.Response(body=text.encode(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def health(self, _: web.Request) -> object:
        source, term = self._configuration, self._service.leading()
        problems = "; ".join(term.view.problems) if isinstance(term, Driver) else None
        checks = [
            _check("Ready", "It leads and is caught up, or stands by", self._service.unready()),
            _check("Queue file", "The queues are the file's", source.problem or source.unfollowed),
            _check("Watches", "Every kind that the cluster has is followed", problems),
        ]
        return {"Healthy": all(each["Succeeded"] for each in checks), "HealthChecks": checks}

    async def queues(self, _: web.Request) -> object:
        return next(iter((await queues.queues_by_path(self._engine, Pacer())).values()))

    async def queue(self, request: web.Request) -> object:
        path = self._named_queue(request).spec.path
        found = (await queues.queues_by_path(self._engine, Pacer())).get(path)
        if found is None:
            raise _not_found("Queue")
        if "subtree" not in request.query:
            found.pop("children", None)
        return found

    async def applications(self, request: web.Request) -> object:
        engine, pacer, states = self._engine, Pacer(), _asked_states(request)
        return [
            await workloads.application(engine, pacer, each)
            async for each in pacer.over(self._applications(request))
            if each.state in states
        ]

    async def application(self, request: web.Request) -> object:
        """An ID is unique only within a namespace, which `?namespace=` may name."""
        name, namespace = request.match_info["application"], request.query.get("namespace")
        pacer = Pacer()
        async for each in pacer.over(self._applications(request)):
            if each.id == name and namespace in (None, each.namespace):
                return await workloads.application(self._engine, pacer, each)
        raise _not_found("Application")

    async def nodes(self, _: web.Request) -> object:
        engine = self._engine
        table, reserved = engine.cluster.table, workloads.reserved_nodes(engine)
        return [
            workloads.node(engine, node, reserved)
            async for name in Pacer().over(sorted(table.columns))
            if (node := table.get(name))
        ]

    async def node(self, request: web.Request) -> object:
        if (node := self._engine.cluster.table.get(request.match_info["node"])) is None:
            raise _not_found("Node")
        return workloads.node(self._engine, node, workloads.reserved_nodes(self._engine))

    async def usage(self, request: web.Request) -> object:
        kind, name = request.match_info["kind"], request.match_info.get("name")
        found = await queues.usage(self._engine, Pacer(), kind == "group", name)
        if name and not found:
            raise _not_found(kind.capitalize())
        return found[0] if name else found

    def _named_queue(self, request: web.Request) -> Queue:
        path = request.match_info["queue"]
        if not all(map(QUEUE_NAME.fullmatch, path.split("."))):
            raise Failure(HTTPStatus.BAD_REQUEST, f"invalid queue name: {QUEUE_NAME_RULE}")
        if (queue := self._engine.applications.tree.queues.get(path.lower())) is None:
            raise _not_found("Queue")
        return queue

    def _applications(self, request: web.Request) -> Iterable[Application]:
        if "queue" in request.match_info:
            return self._named_queue(request).applications
        applications = self._engine.applications
        return (*applications.active, *reversed(applications.finished))


def _asked_states(request: web.Request) -> set[ApplicationState]:
    allowed = ["active"] if "queue" in request.match_info else list(_GROUPS)
    group = request.match_info.get("state", "active").lower()
    if group not in allowed:
        message = f"Only following application states are allowed: {', '.join(allowed)}"
        raise Failure(HTTPStatus.BAD_REQUEST, message)
    status = request.query.get("status", "").capitalize()
    if group != "active" or not status:
        return _GROUPS[group]
    if status not in _ACTIVE:
        names = ",".join(sorted(state.lower() for state in _ACTIVE))
        raise Failure(
            HTTPStatus.BAD_REQUEST, f"Only following active statuses are allowed: {names}"
        )
    return {_State(status)}
