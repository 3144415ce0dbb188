"""Child processes that cannot outlive the tests, and waiting for what they do."""

import asyncio
import inspect
import subprocess
import time

# A watchdog reads a pipe from this process. However this process ends, the pipe closes, and the
# watchdog kills its own process group. `exec` keeps the child's process id and exit status.
_TETHER = 'exec 3<&0; (read _ <&3; kill -9 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'


class Child(subprocess.Popen):
    """A program whose output is appended to the file `log`. Leaving its `with` block kills it."""

    def __init__(self, command, log, **options):
        self.log = log
        with log.open("ab") as output:
            super().__init__(
                ["sh", "-c", _TETHER, "sh", *map(str, command)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.kill()
        self.stdin.close()
        self.wait()

    def assert_running(self):
        assert self.poll() is None, f"exit status {self.returncode}: {self.log.read_text()[-2000:]}"


def wait_for(what, probe, timeout=60, pause=0.03):
    """The first true result of `probe()`."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(pause)
    return result


async def until(probe, timeout=60):
    """`wait_for`, for tests whose event loop must keep running. `probe` may be asynchronous."""
    async with asyncio.timeout(timeout):
        while True:
            result = probe()
            if result := (await result if inspect.isawaitable(result) else result):
                return result
            await asyncio.sleep(0.02)
