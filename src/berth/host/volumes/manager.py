"""What the daemon asks of volumes: admit a job's mounts, prepare them, release them, and report.

A job's room is never held for a volume's sake. Teardown goes on after the job has ended, and a job
whose claim, host path or working folder is slow gives its room back, and is offered again once that
is there. A gang's member cannot give it back alone, so it is offered only once they are.
"""

import asyncio
import os
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from berth.host.ipc.protocol import VolumeRow
from berth.host.jobs.mounts import Claim, Files, HostPath, Mount, Scratch
from berth.host.jobs.values import Command, HostError, Identity, JobRef, Program
from berth.host.storage.database import Database
from berth.host.storage.home import Home
from berth.host.volumes.claims import ClaimRegistry
from berth.host.volumes.folders import RunFolders
from berth.host.volumes.paths import PathProbes, Probe
from berth.host.volumes.reconciler import Reconciler, VolumeUse
from berth.host.volumes.store import VolumeStore
from berth.machine import bubblewrap
from berth.machine.bubblewrap import Bind, Sandbox
from berth.model.words import strerror
from berth.operations.waiting import in_worker, until_set

_MOUNT_SECONDS = 2.0
"""Seconds for which a job keeps its room while it waits for a mount."""
MOST_MOUNTS = 256
_AUDIT_SECONDS = 10.0


class NotMounted(Exception):
    """The job is to give its room back, and wait for `VolumeManager.mounted`."""


class VolumeManager:
    """The scheduler's one way to volumes. It works only inside `running`."""

    def __init__(self, home: Home, database: Database) -> None:
        self._root, self._tasks = home.volumes.resolve(), asyncio.TaskGroup()
        try:
            for folder in (self._root, self._root / "claims", self._root / "runs"):
                folder.mkdir(exist_ok=True)
                folder.chmod(0o711)
        except OSError as error:
            raise HostError(f"the daemon cannot start: {error}") from None
        self._store = VolumeStore(database)
        # The mount table shows paths without links.
        self.reconciler = Reconciler(self._store, (self._root / "claims").resolve(), self._tasks)
        self._claims = ClaimRegistry(self.reconciler, home.storage_classes)
        self._folders = RunFolders(self._root / "runs")
        self._uses: dict[JobRef, list[VolumeUse]] = {}
        self._probes = PathProbes(self._tasks)
        self._paths: dict[JobRef, dict[bytes, Probe]] = {}
        """Each task's host paths and working folders, and whether they have answered."""
        self._live: set[str] = set()
        """The runs whose folders are in use, or are being removed."""
        self._bwrap: dict[int, bytes] = {}

    def recover(self, runs: Collection[tuple[JobRef, str]]) -> None:
        """`runs` may still have processes: each one's task and token. All else is torn down."""
        self._live = {token for _, token in runs} & self._folders.tokens()
        refs = {str(ref): ref for ref, _ in runs}
        for record in self._store.found:
            volume = self.reconciler.add(record)
            for job in record.jobs & refs.keys():
                self._uses.setdefault(refs[job], []).append(self.reconciler.want(volume, job))
            if record.claim.ephemeral and record.jobs.isdisjoint(refs):
                record.deleting = True

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with self._tasks:
                yield
        finally:
            await self.reconciler.close()

    async def serve(self) -> None:
        """After `recover`: look out for what nobody wants."""
        while True:
            with suppress(OSError):  # The daemon's folder was removed, so it is about to stop.
                self.reconciler.audit()
                for token in self._folders.tokens() - self._live:
                    self._tasks.create_task(self._remove(token))
            await asyncio.sleep(_AUDIT_SECONDS)

    async def admit(self, owner: Identity, programs: Iterable[Program]) -> None:
        """Raises `HostError` if a job's mounts can never be made."""
        commands = [command for each in programs for command in _commands(each) if command.mounts]
        for command in commands:
            _check(command.mounts)
        for source in {mount.source for command in commands for mount in command.mounts}:
            if isinstance(source, Claim):
                self._claims.check(owner, source)
        if commands:
            await self._find_bwrap(owner)

    async def prepare(self, ref: JobRef, token: str, owner: Identity, program: Program) -> Program:
        """The program with each command's sandbox. Raises `NotMounted` or `HostError`."""
        await self._reach_paths(ref, owner, program)
        mounts = [mount for command in _commands(program) for mount in command.mounts]
        if not mounts:
            return program
        bwrap = await self._find_bwrap(owner)
        counts = Counter(mount.source for mount in mounts)
        places: dict[object, Path] = dict(await self._mount_claims(ref, owner, counts))
        # A filesystem in memory is private to one command, so one that is shared needs a folder.
        lone = {m.source for m in mounts if counts[m.source] == 1 and not m.sub_path}
        own = [
            source
            for source in counts
            if isinstance(source, Files)
            or (isinstance(source, Scratch) and not (source.memory and source in lone))
        ]
        if own:
            self._live.add(token)
            try:
                places.update((await in_worker(self._folders.make, token, owner, own)).items())
            except OSError as error:
                raise HostError(f"its volumes cannot be made: {error}") from None
        # Other jobs' volumes are covered. Another user cannot even list them.
        cover = [Bind(os.fsencode(self._root), read_only=True)] if owner.uid == os.geteuid() else []

        def sandboxed(command: Command) -> Command:
            binds = (*cover, *(_bind(mount, places.get(mount.source)) for mount in command.mounts))
            sandbox = Sandbox(bwrap, binds) if command.mounts else None
            return replace(command, mounts=(), sandbox=sandbox)

        return replace(
            program, stages=tuple(tuple(map(sandboxed, each)) for each in program.stages)
        )

    def mount_ahead(self, ref: JobRef, owner: Identity, program: Program, group: str) -> bool:
        """Start on the volumes of a task that has no room yet. False if it has none to wait for.

        Tasks that name one `group` get their attachments together, or not at all.
        """
        sources = dict.fromkeys(m.source for command in _commands(program) for m in command.mounts)
        has_paths = not all(each.answered.is_set() for each in self._probe(ref, owner, program))
        with suppress(HostError):  # `prepare` meets it again, and fails the task.
            return bool(self._want(ref, owner, sources, group)) or has_paths
        return False

    async def mounted(self, ref: JobRef) -> None:
        """Until each of the task's claims is mounted, refused or released, and its paths answer."""
        for probe in self._paths.get(ref, {}).values():
            await probe.answered.wait()
        for use in self._uses.get(ref, ()):
            await use.settled.wait()

    def attachments(
        self, owner: Identity, claims: Iterable[Claim]
    ) -> Iterator[tuple[Claim, str, int]]:
        """Each claim as it is stored, its driver's socket, and that one's limit or 0."""
        for claim in claims:
            try:
                record = self._claims.record(owner, claim)
            except HostError:  # `prepare` meets it again, and fails the task.
                continue
            yield record.claim, record.storage.socket, self.reconciler.limit(record.storage.socket)

    def refusal(self, ref: JobRef) -> str:
        """Why one of the task's claims will never be mounted, if that is so."""
        refused = (use for use in self._uses.get(ref, ()) if use.refusal)
        return next((_unmountable(use.volume.record.claim, use.refusal) for use in refused), "")

    def release(self, ref: JobRef, token: str = "") -> None:
        """No process of the task is left. It returns at once."""
        self._paths.pop(ref, None)
        for use in self._uses.pop(ref, ()):
            self.reconciler.release(use)
            if use.volume.record.claim.ephemeral:
                with suppress(HostError):  # A later daemon deletes it too.
                    self.reconciler.delete(use.volume)
        if token in self._live:
            self._tasks.create_task(self._remove(token))

    def jobs(self) -> set[int]:
        """Those with a task that has asked for its volumes."""
        return {ref.job for ref in (*self._uses, *self._paths)}

    def blocker(self, refs: Collection[JobRef]) -> str:
        """What the first of these tasks that waits for a volume waits for."""
        for path, probe in (each for ref in refs for each in self._paths.get(ref, {}).items()):
            if not probe.answered.is_set():
                return f"its path {os.fsdecode(path)} does not answer"
        for use in (use for ref in refs for use in self._uses.get(ref, ())):
            if not use.settled.is_set():
                row = self.reconciler.row(use.volume)
                own = [each for each in row.blocked if f"for job {use.job} " in each]
                why = own or [f"{each} is running" for each in row.running] or ["no answer yet"]
                return f'its volume "{row.name}" is not mounted: {why[0]}'
        return ""

    def rows(self, uid: int | None) -> list[VolumeRow]:
        """One user's volumes, or everyone's."""
        volumes = self.reconciler.volumes.values()
        rows = [self.reconciler.row(v) for v in volumes if uid in (None, v.record.owner.uid)]
        return sorted(rows, key=lambda row: (row.user, row.name))

    def create(self, owner: Identity, claim: Claim) -> None:
        """The driver is asked for it when a job first mounts it."""
        self._claims.check(owner, claim)
        self._claims.obtain(owner, claim)

    def delete(self, owner: Identity, name: str) -> None:
        if (volume := self._claims.find(owner, name)) is None:
            raise HostError(f'you have no volume "{name}"')
        if users := [job for job, use in volume.uses.items() if use.wanted]:
            raise HostError(f'the volume "{name}" is in use by job {users[0]}')
        self.reconciler.delete(volume)

    async def prune(self) -> list[str]:
        """Retry every teardown, and remove ended runs' folders. Returns what had to be left."""
        left = [f"{point} is mounted, and is no volume's" for point in self.reconciler.audit()]
        for volume in self.reconciler.volumes.values():
            self.reconciler.retry_now(volume)
        ended = sorted(self._folders.tokens() - self._live)
        return left + list(filter(None, await asyncio.gather(*map(self._remove, ended))))

    async def _remove(self, token: str) -> str:
        self._live.add(token)
        try:
            await in_worker(self._folders.remove, token)
        except OSError as error:
            return f"{error.filename} is left: {strerror(error)}"
        finally:
            self._live.discard(token)
        return ""

    def _probe(self, ref: JobRef, owner: Identity, program: Program) -> Collection[Probe]:
        """A slow answer stands, or a path that is always slow would never let the task start."""
        known = self._paths.get(ref, {})
        slow = {path: probe for path, probe in known.items() if probe.seconds >= _MOUNT_SECONDS}
        self._paths[ref] = {
            path: slow.get(path) or self._probes.probe(owner, path) for path in _paths_of(program)
        }
        return self._paths[ref].values()

    async def _reach_paths(self, ref: JobRef, owner: Identity, program: Program) -> None:
        for probe in self._probe(ref, owner, program):
            if probe.answered.is_set():
                continue
            await until_set(probe.answered, probe.since + _MOUNT_SECONDS - time.monotonic())
            if not probe.answered.is_set():
                raise NotMounted

    def _want(
        self, ref: JobRef, owner: Identity, sources: Iterable[object], group: str = ""
    ) -> dict[Claim, VolumeUse]:
        claims = [source for source in sources if isinstance(source, Claim)]
        volumes = [self._claims.obtain(owner, claim, str(ref)) for claim in claims]
        self._uses[ref] = [self.reconciler.want(volume, str(ref), group) for volume in volumes]
        return dict(zip(claims, self._uses[ref], strict=True))

    async def _mount_claims(
        self, ref: JobRef, owner: Identity, sources: Iterable[object]
    ) -> list[tuple[Claim, Path]]:
        wanted = self._want(ref, owner, sources)
        uses = wanted.values()
        # Behind a mount that is overdue already, there is no point in waiting.
        ahead = (use for own in uses for use in own.volume.uses.values())
        oldest = min(
            (use.since for use in ahead if not use.tried.is_set() and use.wanted), default=0
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(oldest + _MOUNT_SECONDS - time.monotonic()):
                for use in uses:
                    await use.tried.wait()
        if not all(use.settled.is_set() for use in uses):
            raise NotMounted
        for claim, use in wanted.items():
            if use.refusal or not use.wanted:
                raise HostError(_unmountable(claim, use.refusal or "the job was stopped"))
        return [(claim, use.volume.steps.target(use.job)) for claim, use in wanted.items()]

    async def _find_bwrap(self, owner: Identity) -> bytes:
        if owner.uid not in self._bwrap:
            try:
                self._bwrap[owner.uid] = await in_worker(bubblewrap.probe, owner.uid, owner.gid)
            except OSError as error:
                raise HostError(f"a job with volumes cannot run: {error}") from None
        return self._bwrap[owner.uid]


def claims_of(program: Program) -> set[Claim]:
    sources = (mount.source for command in _commands(program) for mount in command.mounts)
    return {source for source in sources if isinstance(source, Claim)}


def _paths_of(program: Program) -> Iterator[bytes]:
    for command in _commands(program):
        yield from (m.source.path for m in command.mounts if isinstance(m.source, HostPath))
        yield command.folder


def _unmountable(claim: Claim, why: str) -> str:
    return f'the volume "{claim.name}" cannot be mounted: {why}'


def _commands(program: Program) -> list[Command]:
    return [command for stage in program.stages for command in stage]


def _bind(mount: Mount, place: Path | None) -> Bind:
    source = mount.source
    if isinstance(source, HostPath):
        place = Path(os.fsdecode(source.path))
    if place is None:
        assert isinstance(source, Scratch)
        return Bind(mount.target, read_only=mount.read_only, size=source.size)
    is_files = isinstance(source, Files)
    return Bind(
        mount.target,
        os.fsencode(place / mount.sub_path),
        mount.read_only or is_files,
        disposable=isinstance(source, Scratch),
        create=bool(mount.sub_path) or (isinstance(source, HostPath) and source.create),
        is_file=isinstance(source, HostPath) and source.is_file,
    )


def _check(mounts: tuple[Mount, ...]) -> None:
    if len(mounts) > MOST_MOUNTS:
        raise HostError(f"a command has at most {MOST_MOUNTS} mounts")
    # A path that starts with two slashes would count as another.
    targets = Counter(PurePosixPath(re.sub("^/+", "/", os.fsdecode(m.target))) for m in mounts)
    for target, count in targets.items():
        if (
            not (target.is_absolute() and target.name)
            or ".." in target.parts
            or "\0" in str(target)
        ):
            raise HostError(f'"{target}" cannot be mounted on: it must be a plain path below /')
        if count > 1:
            raise HostError(f'"{target}" is mounted on twice')
    for mount in mounts:
        files = mount.source.files if isinstance(mount.source, Files) else ()
        for path in (mount.sub_path, *(file.path for file in files)):
            if path.startswith("/") or ".." in path.split("/") or "\0" in path:
                raise HostError(f'"{path}" must be a relative path without ".."')
