"""One step of a batch job: a process for each task, within what the job holds."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from berth.cli.common import terminal
from berth.cli.slurm.layout import lay_out
from berth.formats.slurm import values
from berth.formats.slurm.patterns import file_name
from berth.formats.slurm.request import (
    MEMORY_OPTIONS,
    Options,
    appends,
    exported,
)
from berth.host.jobs.values import STEP_COUNTER_VARIABLE, STEP_VARIABLE, TIMED_OUT_STATUS
from berth.host.supervisor.batch import open_output
from berth.machine import processes
from berth.machine.bubblewrap import NOT_EXECUTABLE, NOT_FOUND
from berth.model.words import strerror

_SETTLED = ("unbuffered", "overlap", "preserve-env", "quiet", "wait", "cpu-bind", "mpi", "exact")
ONLY_OF_STEPS = (*_SETTLED, "output", "error", "open-mode", "label", "kill-on-bad-exit", "pty")
_OF_THE_JOB = (*MEMORY_OPTIONS, "job-name", "partition", "nodelist", "nice", "overcommit")
_PASSED_ON = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
_KEPT = ("SLURM", "BERTH_", "CUDA_", "HOME", "USER", "LOGNAME")
_BINDINGS = {"", "no", "none", "cores", "threads", "v", "verbose", "q", "quiet"}
_GRACE_SECONDS = 10.0


def check(options: Options) -> None:
    if options.text("mpi") not in ("", "none"):
        raise options.first("mpi").error("Berth has no PMI; start the ranks with mpirun")
    if not _BINDINGS.issuperset(options.text("cpu-bind").split(",")):
        raise options.first("cpu-bind").error("Berth gives each task the next CPUs in order")


def run(options: Options, argv: Sequence[str]) -> int:
    """The highest status of its tasks."""
    check(options)
    if (options.take("nodes", values.least_nodes) or 1) > 1:
        raise options.first("nodes").error("the job has one node")
    with ExitStack() as stack:
        step = _Step(options, stack)
        if options.text("wait") not in ("", "0"):
            terminal.echo_warnings([options.first("wait").warning("has no effect")])
        for name in (*_SETTLED, *_OF_THE_JOB):
            options.flag(name)
        terminal.echo_warnings(options.judge_rest())
        return step.run(argv)


class _Step:
    def __init__(self, options: Options, stack: ExitStack) -> None:
        self._stack, take = stack, options.take
        self._is_labelled = options.flag("label")
        self._fails_together = take("kill-on-bad-exit", lambda text: text != "0")
        self._limit = take("time", values.time_limit) or float("inf")
        self._folder, self._input = options.text("chdir") or None, options.text("input")
        self._patterns = options.text("output"), options.text("error") or options.text("output")
        restarted = "a" if "SLURM_RESTART_COUNT" in os.environ else "t"
        mode = options.text("open-mode") or os.environ.get("SLURM_OPEN_MODE") or restarted
        self._append = take("open-mode", appends) or mode == "a"
        self._variables = exported(options.text("export"), os.environ, _KEPT)
        self._files: dict[str, int] = {}
        self._copiers: list[threading.Thread] = []
        self._cpus, self._cards, variables = lay_out(options, stack)
        self._variables |= variables | {
            **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), str(_next_number())),
            "SLURM_STEP_NODELIST": os.environ.get("SLURM_NODELIST", ""),
            "SLURM_STEP_NUM_NODES": "1",
            STEP_VARIABLE.decode(): str(os.getpid()),
        }

    def run(self, argv: Sequence[str]) -> int:
        # What the supervisor or a terminal sends has reached the tasks already.
        senders = {0, next(processes.ancestors(os.getsid(0)), 0)}
        signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
        tasks = []
        try:
            for rank in range(len(self._cpus)):
                tasks.append(self._start(rank, argv))
        except OSError as error:
            for task in tasks:
                task.kill()
            said = f"srun: {error.filename or argv[0]}: {strerror(error)}"
            terminal.echo(terminal.safe(said), err=True)
            is_missing = isinstance(error, FileNotFoundError) and error.filename == argv[0]
            return NOT_FOUND if is_missing else NOT_EXECUTABLE
        for copier in self._copiers:  # Only now: a fork beside threads is not safe.
            copier.start()
        stop_at, stop, is_late = time.monotonic() + self._limit, signal.SIGTERM, False
        while None in (codes := [task.poll() for task in tasks]):
            has_failed = self._fails_together and any(codes) and stop is signal.SIGTERM
            if has_failed or time.monotonic() >= stop_at:
                is_late = is_late or (stop is signal.SIGTERM and not has_failed)
                for task in tasks:
                    task.send_signal(stop)
                stop_at, stop = time.monotonic() + _GRACE_SECONDS, signal.SIGKILL
            left = min(max(stop_at - time.monotonic(), 0), 3600)
            got = signal.sigtimedwait({*_PASSED_ON, signal.SIGCHLD}, left)
            if got and got.si_signo != signal.SIGCHLD and got.si_pid not in senders:
                for task in tasks:
                    task.send_signal(got.si_signo)
        for copier in self._copiers:
            copier.join(_GRACE_SECONDS)
        statuses = (
            128 - task.returncode if task.returncode < 0 else task.returncode for task in tasks
        )
        return TIMED_OUT_STATUS if is_late else max(statuses)

    def _start(self, rank: int, argv: Sequence[str]) -> subprocess.Popen[bytes]:
        own = {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(rank)}
        variables = self._variables | own | {"CUDA_VISIBLE_DEVICES": ",".join(self._cards[rank])}
        if f"OMP_NUM_THREADS={variables.get('OMP_NUM_THREADS')}" in variables.get(
            "BERTH_DERIVED", ""
        ):
            sharing = self._cpus.count(self._cpus[rank])
            variables["OMP_NUM_THREADS"] = str(max(len(self._cpus[rank]) // sharing, 1))
        streams = [self._file(it, variables) or n for n, it in enumerate(self._patterns, 1)]

        def set_up() -> None:
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            os.sched_setaffinity(0, self._cpus[rank])

        source: int | IO[bytes] | None = subprocess.DEVNULL if rank else None
        if self._input not in ("", "all", "0"):
            path = os.devnull if self._input == "none" else file_name(self._input, variables)
            source = self._stack.enter_context(os.fdopen(os.open(path, os.O_RDONLY), "rb"))
        task = subprocess.Popen(
            argv,
            stdin=source,
            stdout=subprocess.PIPE if self._is_labelled else streams[0],
            stderr=subprocess.PIPE if self._is_labelled else streams[1],
            cwd=self._folder,
            env=variables,
            preexec_fn=set_up,
        )
        for pipe, stream in zip((task.stdout, task.stderr), streams, strict=True):
            if pipe:
                arguments = pipe, stream, b"%d: " % rank
                self._copiers.append(threading.Thread(target=_label, args=arguments, daemon=True))
        return task

    def _file(self, pattern: str, variables: dict[str, str]) -> int | None:
        if pattern in ("", "all"):
            return None
        path = os.devnull if pattern == "none" else file_name(pattern, variables)
        if path not in self._files:
            self._files[path] = open_output(os.fsencode(path), self._append)
        return self._files[path]


def _next_number() -> int:
    """Files may be named by it, so no two steps of a run have the same."""
    try:
        with Path(os.environ[STEP_COUNTER_VARIABLE.decode()]).open("ab", 0) as counter:
            counter.write(b".")
            return counter.tell() - 1
    except (KeyError, OSError):
        return os.getpid()


def _label(source: IO[bytes], stream: int, label: bytes) -> None:
    with suppress(OSError), source:
        for line in source:
            os.write(stream, label + line)
