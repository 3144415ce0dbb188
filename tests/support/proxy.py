"""A loopback proxy in front of the API server, which injects the faults of a real network.

A pattern is a regular expression, searched in a line such as `GET /api/v1/pods?watch=true`.
A fault strikes `at` the "request", before the server has it, or the "reply", after it has acted.

    held = proxy.hold("POST .*/binding", times=1)
    wait_for("a Binding", lambda: held.hits)
    held.release()  # It lands now, even if its sender has gone.

The proxy runs in its own thread, so it serves synchronous tests and child processes too.
"""

import asyncio
import contextlib
import math
import re
import ssl
import threading
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

_FORWARDED = ("Authorization", "Accept", "Content-Type", "Retry-After", "User-Agent")


class Rule:
    """One fault. It lets the first `spare` requests pass, and counts its strikes in `hits`."""

    def __init__(self, loop, pattern, strike, at="request", times=math.inf, spare=0):
        assert at in ("request", "reply")
        self.spare = spare
        self.pattern, self.strike, self.at, self.times, self.hits = pattern, strike, at, times, 0
        self._loop, self.released = loop, asyncio.Event()

    def release(self):
        """End the fault, and let go of whatever it holds."""
        self.times = 0
        self._loop.call_soon_threadsafe(self.released.set)


@dataclass(eq=False)
class _Stream:
    line: str
    request: web.BaseRequest
    silent: bool = False


class Proxy:
    """`kubeconfig` leads through it, and `requests` has the line of every request so far."""

    def __init__(self, cluster):
        self._cluster, self._rules, self._streams, self.requests = cluster, [], set(), []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.url = self._call(self._start())
        self.kubeconfig = self._cluster.write_kubeconfig(server=self.url)
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def drop(self, pattern, **when):
        """Break the connection. `when` holds `at`, `times` and `spare`, here and below."""

        async def strike(_rule, request):
            _abort(request)
            return web.Response()

        return self._add(pattern, strike, when)

    def delay(self, pattern, seconds, **when):
        return self._add(pattern, lambda *_: asyncio.sleep(seconds), when)

    def hold(self, pattern, **when):
        """Keep it until the rule is released."""

        async def strike(rule, _request):
            await rule.released.wait()

        return self._add(pattern, strike, when)

    def answer(self, pattern, status, *, retry_after=None, **when):
        """Answer with an error of the proxy's own."""

        async def strike(*_):
            body = {"kind": "Status", "code": status, "message": f"injected {status}"}
            headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
            return web.json_response(body, status=status, headers=headers)

        return self._add(pattern, strike, when)

    def silence(self, pattern="watch=true"):
        """Watches that are open now stay open, and never deliver anything again."""
        for stream in self.streams(pattern):
            stream.silent = True

    def cut(self, pattern="watch=true"):
        """Break the watches that are open now."""
        for stream in self.streams(pattern):
            self._loop.call_soon_threadsafe(_abort, stream.request)

    def streams(self, pattern="watch=true"):
        return [stream for stream in self._streams.copy() if re.search(pattern, stream.line)]

    def seen(self, pattern):
        return [line for line in self.requests if re.search(pattern, line)]

    def _add(self, pattern, strike, when):
        self._rules.append(rule := Rule(self._loop, pattern, strike, **when))
        return rule

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        front = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._cluster.certificate.configure_cert(front)
        back = ssl.create_default_context(cafile=self._cluster.authority_file)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=back, limit=0), timeout=aiohttp.ClientTimeout()
        )
        self._server = web.Server(self._handle, access_log=None)
        self._listener = await self._loop.create_server(self._server, "127.0.0.1", 0, ssl=front)
        return f"https://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"

    async def _stop(self):
        self._listener.close()
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.abort()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._session.close()

    async def _handle(self, request):
        line = f"{request.method} {request.path_qs}"
        self.requests.append(line)
        try:
            body = await request.read()
            if (injected := await self._strike("request", line, request)) is not None:
                return injected
            url = URL(self._cluster.url + request.raw_path, encoded=True)
            async with self._session.request(
                request.method, url, data=body or None, headers=_forwarded(request.headers)
            ) as reply:
                if (injected := await self._strike("reply", line, request)) is not None:
                    return injected
                head = {"status": reply.status, "headers": _forwarded(reply.headers)}
                if "watch" not in request.query and "follow" not in request.query:
                    return web.Response(body=await reply.read(), **head)
                return await self._relay(reply, web.StreamResponse(**head), _Stream(line, request))
        except (aiohttp.ClientError, ConnectionError):
            _abort(request)
            return web.Response()

    async def _strike(self, at, line, request):
        for rule in self._rules:
            if rule.at == at and rule.hits < rule.times and re.search(rule.pattern, line):
                if rule.spare:
                    rule.spare -= 1
                    continue
                rule.hits += 1
                if (injected := await rule.strike(rule, request)) is not None:
                    return injected
        return None

    async def _relay(self, reply, response, stream):
        await response.prepare(stream.request)
        self._streams.add(stream)
        try:
            with contextlib.suppress(aiohttp.ClientPayloadError):
                async for chunk in reply.content.iter_any():
                    if stream.silent:
                        break
                    await response.write(chunk)
            if stream.silent:
                await asyncio.Future()  # Not even the end of the stream gets through.
            return response
        finally:
            self._streams.remove(stream)


def _forwarded(headers):
    return {name: headers[name] for name in _FORWARDED if name in headers}


def _abort(request):
    if request.transport:
        request.transport.abort()
