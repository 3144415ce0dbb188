"""One run of one task, from its first command until its last process has gone.

The supervisor is the ancestor of all the job's processes, so only it sends them signals. It holds
the run's listening socket for as long as the run lasts; by that a daemon knows that it is alive.
"""

import fcntl
import math
import os
import select
import signal
import socket
import subprocess
import termios
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from berth.host.ipc import protocol
from berth.host.ipc.channel import Channel
from berth.host.jobs.values import (
    CANCELLED_STATUS,
    LOST_STATUS,
    TIMED_OUT_STATUS,
    Command,
    Outcome,
    Program,
    StopCause,
)
from berth.host.storage.logs import LogWriter
from berth.host.supervisor import batch
from berth.host.supervisor.guests import Guests
from berth.host.supervisor.messages import (
    MOST_NOTE_CHARACTERS,
    SHUTDOWN_SIGNAL,
    FromDaemon,
    Launch,
    Remark,
    RunRecord,
    SignalJob,
    StartGuest,
    Stop,
)
from berth.host.supervisor.meter import Meter
from berth.host.supervisor.relay import Relay, Watch
from berth.machine import bubblewrap, caller, cgroups, processes
from berth.machine.bubblewrap import NOT_EXECUTABLE, NOT_FOUND
from berth.model.cpusets import members, parse_set
from berth.model.resources import MEMORY, format_amount
from berth.model.words import strerror

POLL_SECONDS = 0.5
_KILLED = 128 + signal.SIGKILL.value
_STATUS_BY_CAUSE = {"timed-out": TIMED_OUT_STATUS, "out-of-memory": _KILLED, "lost": LOST_STATUS}
_MOST_QUOTED_BYTES = 1024
_KILL_AGAIN_SECONDS = 0.1
_SUSPECT_POLLS = 20
_LEAST_VISITED_MEMORY = 64 << 20
"""In a smaller cgroup a supervisor could be the largest process, and be killed for the job."""
_NOT_VISITED = nullcontext(False)

_Cause = StopCause | Literal["lost"]


class Supervisor:
    """Starts a run's commands, enforces its limits, and records its end."""

    def __init__(self, launch: Launch, listener: socket.socket) -> None:
        self._launch, self._listener = launch, listener
        self._group = cgroups.Group(launch.grant.cgroups)
        self._cpus = set(members(parse_set(launch.grant.cpus)))
        self._daemons: list[Channel[FromDaemon]] = []
        self._commands: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}
        """Those that run, by process id, each with its place among all."""
        self._exit_codes: list[int] = []
        self._oom_kills: deque[int] = deque(maxlen=_SUSPECT_POLLS)
        """The machine's count, at the last few polls."""
        self._early_signals: set[int] = set()
        """Those that a client sent before there was a command to take them."""
        self._status, self._warning = 0, ""
        self._finished = self._exceeded = False
        self._stopped: tuple[_Cause, str] | None = None
        self._deadline = self._warn_at = self._kill_at = self._poll_at = math.inf
        self._guests = Guests(launch.ref, launch.owner)
        self._why_back = "was evicted"

    def run(self) -> None:
        """It leaves this process as it found it, ready for another job."""
        with ExitStack() as self._opened:
            self._run()

    def _run(self) -> None:
        launch = self._launch
        record = os.open(launch.record, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        self._opened.callback(os.close, record)
        RunRecord(os.getpid()).write(record)
        self._meter = Meter(self._group, launch.grant.memory, record)
        relay, outcome = None, None
        try:
            relay = self._relay = self._prepare()
        except OSError as error:
            where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
            note = f"it could not be set up: {where[-200:]}{strerror(error)}"
            outcome = Outcome("failed", NOT_EXECUTABLE, note)
        else:
            self._supervise()
            relay.drain()
            outcome = self._outcome()
        self._group.remove()
        exit_codes = tuple(self._exit_codes)
        RunRecord(os.getpid(), time.time(), outcome, exit_codes=exit_codes).write(record)
        self._listener.close()
        for daemon in self._daemons:
            daemon.socket.close()
        self._guests.close()
        if outcome and outcome.state == "timed-out" and launch.is_requeued_at_limit:
            outcome, self._why_back = None, "reached its time limit"
        if relay and outcome:
            relay.close(protocol.Ended(launch.ref, outcome))
        elif relay:
            relay.close(protocol.Notice(f"job {launch.ref} {self._why_back}, and is queued again"))

    def _prepare(self) -> Relay:
        launch, owner = self._launch, self._launch.owner
        self._wakeup, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        self._opened.callback(os.close, self._wakeup)
        self._opened.callback(os.close, alarm)
        self._opened.callback(signal.set_wakeup_fd, -1)
        self._opened.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda *_: self._stop("cancelled", "its supervisor got TERM"))
        why = "the machine was shut down, or the jobs' scope was stopped"
        before = signal.signal(SHUTDOWN_SIGNAL, lambda *_: self._stop("lost", why))
        self._opened.callback(signal.signal, SHUTDOWN_SIGNAL, before)
        self._group.create(launch.grant.cpus, launch.grant.memory)
        if launch.denied_devices:
            self._group.deny(launch.denied_devices)
        if not self._group.holds_memory:
            self._oom_kills.append(processes.oom_kills())
        self._log = LogWriter(Path(os.fsdecode(launch.log)), launch.log_limit, owner)
        self._opened.callback(self._log.close)
        if own := launch.program.batch:
            path = Path(os.fsdecode(launch.log)).with_suffix(".script")
            self._opened.enter_context(batch.own_files(path, own.script, owner))
        # As their owner, the job may also open its streams anew, by /dev/stdout.
        with processes.acting_as(owner.uid, owner.gid, owner.groups):
            return Relay(self._log, launch.program.terminal, self._signal)

    def _supervise(self) -> None:
        launch = self._launch
        give_up = time.monotonic() + launch.client_timeout
        while time.monotonic() < give_up and not (self._relay.client_is_ready or self._stopped):
            self._wait(give_up)
        self._relay.end_unattended_input()
        self._poll_at = time.monotonic() + POLL_SECONDS
        self._deadline = time.monotonic() + (launch.time_limit or math.inf)
        if (warning := launch.program.warning) and launch.time_limit:
            # At once, it would come before the job has a handler for it.
            lead = warning.seconds if warning.seconds < launch.time_limit else launch.time_limit / 2
            self._warn_at = self._deadline - lead
        for stage in launch.program.stages:
            if self._status or self._stopped:
                break
            for command in stage:
                self._spawn(command)
            while self._commands and self._early_signals:
                self._signal(self._early_signals.pop())
            while self._commands:
                self._wait(self._deadline)
                self._reap()
        self._finished = True
        while self._reap():  # What the commands left behind would use room that is given away.
            self._terminate()
            self._wait(math.inf)

    def _wait(self, until: float) -> None:
        watches = list(self._watches())
        wanted: dict[int, int] = {}
        for descriptor, events, _ in watches:
            wanted[descriptor] = wanted.get(descriptor, 0) | events
        poller = select.poll()
        for descriptor, events in wanted.items():
            poller.register(descriptor, events)
        seconds = min(until, self._warn_at, self._kill_at, self._poll_at) - time.monotonic()
        ready = dict(poller.poll(max(seconds, 0) * 1000))
        for descriptor, _, act in watches:
            if descriptor in ready:
                act()
        self._keep_time(time.monotonic())

    def _watches(self) -> Iterator[Watch]:
        yield self._wakeup, select.POLLIN, partial(os.read, self._wakeup, protocol.CHUNK)
        yield self._listener.fileno(), select.POLLIN, self._accept
        for daemon in self._daemons:
            yield daemon.socket.fileno(), select.POLLIN, partial(self._handle, daemon)
        yield from self._relay.watches()
        yield from self._guests.watches()

    def _accept(self) -> None:
        self._daemons.append(Channel(self._listener.accept()[0], FromDaemon, descriptors=True))

    def _handle(self, daemon: Channel[FromDaemon]) -> None:
        if not daemon.fill():
            self._daemons.remove(daemon)
            daemon.socket.close()
        while (order := daemon.pop_known()) is not None:
            if isinstance(order, Stop):
                self._why_back = f"was {order.note}" if order.on_request else self._why_back
                self._stop(order.cause, order.note)
            elif isinstance(order, SignalJob):
                self._send(order)
            elif isinstance(order, StartGuest):
                self._start_guest(order, socket.socket(fileno=daemon.descriptors.pop(0)))
            elif isinstance(order, protocol.Notice):
                self._warning = order.text
                self._relay.broadcast(protocol.Notice(f"job {self._launch.ref}: {order.text}"))
            elif isinstance(order, Remark):
                self._relay.broadcast(protocol.Notice(f"job {self._launch.ref}: {order.text}"))
            else:
                self._relay.serve(socket.socket(fileno=daemon.descriptors.pop(0)))

    def _keep_time(self, now: float) -> None:
        if now >= self._warn_at and (warning := self._launch.program.warning):
            self._warn_at = math.inf
            self._send(SignalJob(warning.number, not warning.to_steps, warning.to_steps))
        if now >= self._deadline:
            self._deadline = math.inf
            self._stop("timed-out", f"it reached its time limit of {self._launch.time_limit:g} s")
        if now >= self._poll_at:
            self._poll()
            self._poll_at = time.monotonic() + POLL_SECONDS
        if now >= self._kill_at:
            processes.signal_descendants(signal.SIGKILL)
            self._kill_at = now + _KILL_AGAIN_SECONDS

    def _poll(self) -> None:
        """Do by polling what no cgroup does."""
        group = self._group
        pids = [] if group.holds_cpus and group.holds_memory else processes.descendants(os.getpid())
        if not group.holds_cpus:
            processes.confine(pids, self._cpus)
        self._meter.sample()
        if not group.holds_memory:
            self._exceeded |= processes.uses_more_than(pids, self._launch.grant.memory)
            self._oom_kills.append(processes.oom_kills())
        if self._exceeded or group.has_oom_kills():
            self._stopped = self._stopped or ("out-of-memory", "")
            self._kill_at = 0

    def _memory_note(self, peak: int | None) -> str:
        limit = format_amount(MEMORY, self._launch.grant.memory)
        if self._exceeded:
            return f"it was killed for using more than its {limit} of memory"
        used = f"{format_amount(MEMORY, peak)} of" if peak else "less than"
        cause = "the machine, or a cgroup above the job, ran out of memory"
        return f"it was killed because {cause}; it used {used} its {limit}"

    def _suspicion(self) -> str:
        """Without a cgroup, the kernel does not say whom it has killed."""
        is_unexplained = self._status == _KILLED and not (self._stopped or self._group.holds_memory)
        if is_unexplained and processes.oom_kills() > self._oom_kills[0]:
            return "it was killed, probably by the kernel as the machine ran out of memory"
        return ""

    def _stop(self, cause: _Cause, note: str) -> None:
        """Once the commands have ended, it is too late to change how."""
        if not self._finished:
            self._stopped = self._stopped or (cause, note)
        self._terminate()

    def _terminate(self) -> None:
        if self._kill_at == math.inf:
            self._kill_at, self._warn_at = time.monotonic() + self._launch.grace, math.inf
            self._guests.hang_up()
            processes.signal_descendants(signal.SIGTERM)
            processes.signal_descendants(signal.SIGCONT)

    def _signal(self, number: int) -> None:
        """As a terminal would, to each command's process group. Its leader is not yet reaped."""
        if not self._exit_codes:
            self._early_signals.add(number)
        for pid in self._commands:
            with suppress(OSError):
                os.killpg(pid, number)

    def _send(self, order: SignalJob) -> None:
        """To those processes alone. A job that is not Slurm's kind is its own one step."""
        has_steps = self._launch.program.batch is not None
        if order.to_steps and has_steps:
            batch.signal_tasks(order.number)
        for pid in self._commands if order.to_commands or not has_steps else ():
            with suppress(OSError):
                os.kill(pid, order.number)

    def _reap(self) -> bool:
        """Whether any process is left."""
        with suppress(ChildProcessError):
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                self._meter.count(child[2])
                if child[0] in self._commands:
                    place, command = self._commands.pop(child[0])
                    command.returncode = code = os.waitstatus_to_exitcode(child[1])
                    self._exited(place, 128 - code if code < 0 else code)
                else:
                    self._guests.exited(*child[:2])
            return True
        return False

    def _exited(self, place: int, status: int) -> None:
        self._exit_codes[place] = status
        self._status = self._status or status

    def _outcome(self) -> Outcome | None:
        status = self._status
        fault = "; ".join(filter(None, (self._suspicion(), self._warning, self._log.fault)))
        if not self._stopped and self._group.has_oom_kills():  # A script may have gone on to 0.
            self._stopped = "out-of-memory", ""
        is_oom = bool(self._stopped and self._stopped[0] == "out-of-memory")
        self._exceeded = is_oom and (self._exceeded or self._group.hit_its_limit())
        peak = self._meter.finish(hit_limit=self._exceeded)
        if self._stopped is None:
            return Outcome("failed" if status else "succeeded", status, fault)
        cause, note = self._stopped
        if cause == "evicted":
            return None
        note = self._memory_note(peak) if is_oom else note
        note = "; ".join(filter(None, (note, fault)))[:MOST_NOTE_CHARACTERS]
        return Outcome(cause, _STATUS_BY_CAUSE.get(cause, status or CANCELLED_STATUS), note)

    def _spawn(self, command: Command) -> None:
        place = len(self._exit_codes)
        self._exit_codes.append(0)
        if isinstance(child := self._start(command, self._launch.program, self._relay), int):
            self._exited(place, child)
        else:
            self._commands[child.pid] = place, child

    def _start_guest(self, order: StartGuest, client: socket.socket) -> None:
        """It has the variables, folder and mounts of the job's last command."""
        program, is_terminal = self._launch.program, order.term is not None
        like = program.stages[-1][0]
        command = replace(like, argv=order.argv, env=like.env | {b"TERM": order.term or b"dumb"})
        program = replace(program, terminal=is_terminal, batch=None)
        self._guests.start(client, is_terminal, partial(self._start, command, program))

    def _start(
        self, command: Command, program: Program, relay: Relay
    ) -> subprocess.Popen[bytes] | int:
        """The process, or its status. It inherits its place, so as a rule no Python runs in it."""
        owner, streams = self._launch.owner, relay.streams
        own_cpus, subject = os.sched_getaffinity(0), command.folder
        set_up = partial(self._set_up_child, command, program)
        can_inherit = self._can_inherit(command, program)
        try:
            with processes.acting_as(owner.uid, owner.gid, owner.groups):
                os.chdir(b"/" if command.sandbox else command.folder)
            subject = command.argv[0]
            with self._group.visited() if can_inherit else _NOT_VISITED as is_inside:
                os.sched_setaffinity(0, self._cpus)
                return subprocess.Popen(
                    command.argv,
                    stdin=streams[0],
                    stdout=streams[1],
                    stderr=streams[2],
                    env=program.env | command.env,
                    start_new_session=True,
                    umask=program.umask,
                    preexec_fn=None if is_inside else set_up,
                )
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            status, why = NOT_EXECUTABLE, str(getattr(error, "strerror", error)).lower()
            if subject is not command.folder and isinstance(error, FileNotFoundError):
                status, why = NOT_FOUND, "command not found"
            relay.write_error(b"berth: %b: %b\n" % (subject[:_MOST_QUOTED_BYTES], why.encode()))
            return status
        finally:
            os.sched_setaffinity(0, own_cpus)
            os.chdir("/")

    def _can_inherit(self, command: Command, program: Program) -> bool:
        launch = self._launch
        return (
            not (command.sandbox or program.terminal or program.batch)
            and os.geteuid() == launch.owner.uid
            and launch.grant.memory >= _LEAST_VISITED_MEMORY
            and launch.program.limits.items() <= caller.soft_limits().items()
        )

    def _set_up_child(self, command: Command, program: Program) -> None:
        """In the child: what it cannot inherit."""
        owner = self._launch.owner
        if program.terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        self._group.enter()
        os.sched_setaffinity(0, self._cpus)
        processes.set_soft_limits(self._launch.program.limits)
        if os.geteuid() != owner.uid:
            os.setgroups(owner.groups)
            os.setgid(owner.gid)
            os.setuid(owner.uid)
        if program.batch and not batch.redirect(program.batch):
            os._exit(NOT_EXECUTABLE)
        if command.sandbox:
            env = self._launch.program.env | command.env
            os._exit(bubblewrap.run(command.sandbox, command.folder, command.argv, env))
