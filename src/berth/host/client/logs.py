"""Reading a task's log, from the files that the daemon opens."""

import os
import time
from collections.abc import Iterator

from berth.host.client.connection import Client
from berth.host.ipc import protocol
from berth.host.jobs.values import JobRef

_POLL_SECONDS = 0.2
_READ_BYTES = 1 << 20


def read_log(client: Client, ref: JobRef, *, follow: bool) -> Iterator[bytes]:
    """All that the task has written; with `follow`, until it ends."""
    reading: list[int] = []
    """The part that was read last. It stays open, to be known again after a rotation."""
    while True:
        with client.exchange(protocol.OpenLog(ref)) as (reply, channel):
            assert isinstance(reply, protocol.Log)
            parts = channel.descriptors
        unread = parts
        if reading:
            same = [n for n, part in enumerate(parts) if os.path.sameopenfile(part, reading[0])]
            unread = reading + parts[(same[0] if same else 0) + 1 :]
            if not same:
                client.tell("the log was rotated faster than it was read; output may be missing")
        for part in unread:
            while data := os.read(part, _READ_BYTES):
                yield data
        everything, is_done = {*reading, *parts}, not (follow and reply.growing)
        reading = [] if is_done else unread[-1:]
        for part in everything.difference(reading):
            os.close(part)
        if is_done:
            return
        time.sleep(_POLL_SECONDS)
