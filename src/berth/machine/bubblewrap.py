"""Running a command with mounts of its own, and otherwise this machine's files, through `bwrap`.

All of it runs as the job's user, in the job's own process. So a mount shows nothing that the user
could not read anyway, and a path that hangs holds up nobody else.
"""

import errno
import os
import re
import select
import signal
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from berth.model.words import strerror

NOT_EXECUTABLE, NOT_FOUND = 126, 127

_ROOT = Path("/")
_CHILD = re.compile(rb'"child-pid": *([0-9]+)')
_PROBE_SECONDS = 20
_MOST_ATTEMPTS = 20
_STOPS = (signal.SIGINT, signal.SIGTERM)


class Bind(Struct, frozen=True):
    """One mount that a command is to see."""

    target: bytes
    source: bytes = b""
    """Empty for a new filesystem in memory."""
    read_only: bool = False
    size: int = 0
    disposable: bool = False
    """It goes with the job, so mount points may be made in it."""
    create: bool = False
    """The source is made if it is missing."""
    is_file: bool = False
    """What is made is a file, not a folder."""


class Sandbox(Struct, frozen=True):
    """The `bwrap` program, and the mounts that it makes for a command."""

    program: bytes
    binds: tuple[Bind, ...]


def probe(user: int, group: int) -> bytes:
    """Where `bwrap` is. Raises OSError, with the reason, if that user cannot use it."""
    import shutil
    import subprocess

    if (program := shutil.which("bwrap")) is None:
        raise OSError("bubblewrap is not installed")
    is_own = user == os.geteuid()
    for _ in _attempts():
        try:
            tried = subprocess.run(
                [program, "--dev-bind", "/", "/", "--size", "4096", "--tmpfs", "/dev", "true"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PROBE_SECONDS,
                user=None if is_own else user,
                group=None if is_own else group,
                extra_groups=None if is_own else (),
            )
        except subprocess.TimeoutExpired:
            raise OSError("bubblewrap does not answer") from None
        if not tried.returncode:
            return os.fsencode(program)
    said = tried.stderr.decode(errors="replace").strip()
    raise OSError(f"bubblewrap cannot run here ({said})")


def run(sandbox: Sandbox, folder: bytes, argv: Sequence[bytes], env: Mapping[bytes, bytes]) -> int:
    """The command's status, as a shell reports it. Call it in a process that has no other work.

    A signal for the job ends `bwrap` too, while the command may handle it and go on. So this
    process takes no signals, and adopts the command if it must.
    """
    from berth.machine import processes  # It needs Linux, and this module's values do not.

    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    processes.adopt_orphans()
    try:
        layers = _layers(sandbox.binds)
        options = list(map(os.fsencode, _arguments(layers)))
    except OSError as error:
        where, why = os.fsencode(error.filename or ""), strerror(error).encode()
        os.write(2, b"berth: cannot mount %b: %b\n" % (where, why))
        return NOT_EXECUTABLE
    options += [b"--cap-drop", b"ALL"] if os.geteuid() == 0 else []
    options += [b"--chdir", folder, b"--", *argv]
    for _ in _attempts():
        if (status := _attempt(sandbox.program, options, env)) is not None:
            return status
        if not _has_command(layers, _path(folder), argv[0], env):
            return NOT_FOUND
        if not signal.sigpending().isdisjoint(_STOPS):
            break
    return NOT_EXECUTABLE


def _attempts() -> Iterator[None]:
    """One, and another after each during which the mount table changed.

    `bwrap` visits every mount of the machine, and gives up if one is removed meanwhile.
    """
    with Path("/proc/self/mountinfo").open("rb") as table:
        changes = select.poll()
        changes.register(table, select.POLLPRI)
        for _ in range(_MOST_ATTEMPTS):
            yield
            if not changes.poll(0):
                return


def _attempt(program: bytes, options: list[bytes], env: Mapping[bytes, bytes]) -> int | None:
    """None if the command was not started."""
    reports, theirs = os.pipe()
    os.set_inheritable(theirs, True)
    command = [program, b"--json-status-fd", b"%d" % theirs, *options]
    wrapper = os.posix_spawn(program, command, env, setsigmask=())
    os.close(theirs)
    status, said = _await(wrapper), b""
    os.set_blocking(reports, False)
    with suppress(BlockingIOError):
        said = os.read(reports, 1 << 16)
    os.close(reports)
    if status >= 0:
        return status if b'"exit-code"' in said else None
    if child := _CHILD.search(said):
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, int(child[1]), os.WEXITED | os.WNOHANG | os.WNOWAIT)
            status = _await(int(child[1]))
    return 128 - status if status < 0 else status


def _await(pid: int) -> int:
    """Orphans that end meanwhile are reaped too."""
    while (ended := os.wait())[0] != pid:
        pass
    return os.waitstatus_to_exitcode(ended[1])


def _layers(binds: Sequence[Bind]) -> dict[Path, Bind]:
    """By where each target leads. Sources are made if they are to be."""
    layers = {_ROOT: Bind(b"/", b"/")}
    for bind in binds:
        if bind.source and not (source := _path(bind.source)).exists():
            if not bind.create:
                raise FileNotFoundError(errno.ENOENT, "it does not exist", source)
            if bind.is_file:
                source.touch()
            else:
                source.mkdir(parents=True, exist_ok=True)
        if (target := _real(_path(bind.target))) in layers:
            raise OSError(errno.EBUSY, "another mount has the same place", _path(bind.target))
        layers[target] = bind
    return layers


def _has_command(
    layers: Mapping[Path, Bind], folder: Path, name: bytes, env: Mapping[bytes, bytes]
) -> bool:
    """`bwrap` tells only a person why it could not start one."""
    for place in [b""] if b"/" in name else env.get(b"PATH", os.fsencode(os.defpath)).split(b":"):
        path = _real(folder / _path(place) / _path(name))
        below = next(each for each in (path, *path.parents) if each in layers)
        source = layers[below].source
        if source and os.path.lexists(_path(source) / path.relative_to(below)):
            return True
    return False


def _arguments(layers: Mapping[Path, Bind]) -> list[str | Path]:
    """`bwrap` would make a missing mount point on the host. So the nearest folder that exists is
    rebuilt in memory from its entries, and then closed, lest new files there vanish unnoticed."""
    rebuilt: dict[Path, tuple[Path, bool]] = {}
    for target in layers.keys() - {_ROOT}:
        below = next(each for each in target.parents if each in layers)
        bind = layers[below]
        if bind.source and (bind.read_only or not bind.disposable):
            inside = target.relative_to(below)
            found = (p for p in (inside, *inside.parents) if (_path(bind.source) / p).exists())
            if (nearest := next(found)) != inside:
                rebuilt[below / nearest] = _path(bind.source) / nearest, bind.read_only
    words: list[str | Path] = []
    for path in sorted(layers.keys() | rebuilt.keys()):
        words += _rebuild(path, *rebuilt[path]) if path in rebuilt else _mount(path, layers[path])
    closed = [*rebuilt, *(path for path, it in layers.items() if it.read_only and not it.source)]
    return [*words, *(word for path in closed for word in ("--remount-ro", path))]


def _mount(target: Path, bind: Bind) -> list[str | Path]:
    if bind.source:
        return ["--ro-bind" if bind.read_only else "--dev-bind", _path(bind.source), target]
    return [*(("--size", str(bind.size)) if bind.size else ()), "--tmpfs", target]


def _rebuild(target: Path, source: Path, read_only: bool) -> Iterator[str | Path]:
    if target != _ROOT:
        yield from ("--perms", f"{stat.S_IMODE(source.stat().st_mode):04o}", "--tmpfs", target)
    for entry in os.scandir(source):
        if entry.is_symlink():
            yield from ("--symlink", Path(entry).readlink(), target / entry.name)
        else:
            how = "--ro-bind-try" if read_only else "--dev-bind-try"
            yield from (how, entry.path, target / entry.name)


def _real(path: Path) -> Path:
    """`Path.resolve` raises RuntimeError for a loop of links."""
    return Path(os.path.realpath(path))


def _path(name: bytes) -> Path:
    return Path(os.fsdecode(name))
