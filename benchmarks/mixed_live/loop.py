"""One thread for all the bookkeeping. Watches and writes have their own, so neither holds it up."""

import contextlib
import json
import queue
import sched
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import urllib3

_WRITERS = 16
_LONGEST_SLEEP = 0.1


def _fail(error):
    raise error


class Loop:
    """`run` raises what any watch or write has raised."""

    def __init__(self, cluster):
        self._cluster, self._timers, self._arrivals = cluster, sched.scheduler(), queue.Queue()
        self._writers = ThreadPoolExecutor(_WRITERS)

    def close(self):
        self._writers.shutdown(cancel_futures=True)

    def run(self, seconds, until=lambda: False):
        """Returns whether `until` came true in that time."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if until():
                return True
            sleep = min(self._timers.run(blocking=False) or _LONGEST_SLEEP, _LONGEST_SLEEP)
            with contextlib.suppress(queue.Empty):
                self._arrivals.get(timeout=sleep)()
            for _ in range(self._arrivals.qsize()):
                self._arrivals.get()()
        return False

    def later(self, seconds, work, *arguments):
        self._timers.enter(seconds, 0, work, arguments)

    def write(self, work, *arguments):
        self._writers.submit(self._guarded, work, *arguments)

    def watch(self, path, see):
        """Calls `see(pod, gone, time)` for each pod that is there, and then for each change."""
        listed = self._cluster.api.get(path)
        for pod in listed["items"]:
            see(pod, False, time.monotonic())
        arguments = self._follow, path, listed["metadata"]["resourceVersion"], see
        threading.Thread(target=self._guarded, args=arguments, daemon=True).start()

    def _guarded(self, work, *arguments):
        try:
            work(*arguments)
        except Exception as error:
            self._arrivals.put(partial(_fail, error))

    def _follow(self, path, version, see):
        pool = urllib3.PoolManager(ca_certs=self._cluster.authority_file, retries=False)
        headers = {"Authorization": f"Bearer {self._cluster.token}"}
        while True:  # The server ends a watch now and then.
            url = f"{self._cluster.url}{path}?watch=true&resourceVersion={version}"
            for line in pool.request("GET", url, headers=headers, preload_content=False):
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise RuntimeError(f"the watch of {path} has a gap: {event['object']}")
                pod, gone = event["object"], event["type"] == "DELETED"
                version = pod["metadata"]["resourceVersion"]
                self._arrivals.put(partial(see, pod, gone, time.monotonic()))
