"""`--on-end`: a user's command, called once after their job has ended, however it did."""

import asyncio
import logging
import os
import subprocess
from collections.abc import Collection

from berth.host.jobs.values import JobHeader, JobRef
from berth.host.storage import logs
from berth.host.storage.home import Home
from berth.host.storage.store import JobStore

MOST_SECONDS = 60
_AT_ONCE = 4
# The shell has the user's rights when it opens the log and the folder. The time limit is its own,
# so it holds without the daemon, and it ends what the command left behind too.
_SCRIPT = f"""exec >>"$1" 2>&1; cd "$2" || exit
timeout -k 1 {MOST_SECONDS} /bin/sh -c "$3" &
wait $! || echo "berth: --on-end failed with status $?"
kill -9 -$! 2>/dev/null"""

log = logging.getLogger(__name__)


class EndCommands:
    """Calls each at most once, and also after a restart. It holds no room meanwhile."""

    def __init__(self, home: Home, store: JobStore, tasks: asyncio.TaskGroup) -> None:
        self._home, self._store, self._tasks = home, store, tasks
        self.due = store.end_commands_due()
        self._turns: dict[int, asyncio.Semaphore] = {}
        """By user."""

    def recover(self, unfinished: Collection[int]) -> None:
        for header in filter(None, map(self._store.header, sorted(self.due - set(unfinished)))):
            self.job_ended(header)

    def job_ended(self, job: JobHeader) -> None:
        if job.id in self.due:
            self.due.remove(job.id)
            self._tasks.create_task(self._call(job))

    async def _call(self, job: JobHeader) -> None:
        async with self._turns.setdefault(job.owner.uid, asyncio.Semaphore(_AT_ONCE)):
            self._store.stage_end_command(job.id)
            await self._store.durable()
            try:
                if process := self._start(job):
                    while process.poll() is None:
                        await asyncio.sleep(0.1)
            except (OSError, ValueError) as error:
                log.warning("job %s: its --on-end command cannot be called: %s", job.id, error)

    def _start(self, job: JobHeader) -> subprocess.Popen[bytes] | None:
        store, owner, whole = self._store, job.owner, JobRef(job.id)
        if (worst := store.worst_ending(whole)) is None:
            return None  # It has been pruned.
        program, outcome = store.program(job.id), worst[1]
        facts = {"JOB_ID": job.id, "JOB_NAME": job.spec.name, "JOB_STATE": outcome.state}
        facts |= {"EXIT_STATUS": outcome.status, "MESSAGE": outcome.note}
        env = {f"BERTH_{name}".encode(): str(value).encode() for name, value in facts.items()}
        log_file = self._home.log(owner.uid, store.tasks(whole)[0].ref)
        logs.make_folder(log_file.parent, owner)
        is_other = owner.uid != os.geteuid()
        return subprocess.Popen(
            [
                "/bin/sh",
                "-c",
                _SCRIPT,
                "sh",
                log_file,
                program.stages[-1][0].folder,
                program.on_end,
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=program.env | env | {b"CUDA_VISIBLE_DEVICES": b"", b"BERTH_ON_END": b""},
            start_new_session=True,
            umask=program.umask,
            user=owner.uid if is_other else None,
            group=owner.gid if is_other else None,
            extra_groups=owner.groups if is_other else None,
        )
