"""One claim's steps with its driver: create, attach, stage and publish, and their reverses.

A step is stored before its call, and counts as done only after a success that the mount table
bears out. In between it is uncertain: to be repeated if it is wanted, and otherwise undone.
"""

import os
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path

from berth.host.jobs.values import HostError
from berth.host.volumes.store import VolumeRecord, VolumeStore
from berth.machine import mounts
from berth.machine.csi import CsiError, Disk, Driver
from berth.operations.waiting import in_worker

CREATE, ATTACH, STAGE = "create", "attach", "stage"
STAGING = "staging"


class CsiSteps:
    """Makes one claim's CSI calls. The caller holds the right turn in the operation table."""

    def __init__(
        self, record: VolumeRecord, driver: Driver, store: VolumeStore, root: Path
    ) -> None:
        self.record, self.driver, self._store = record, driver, store
        self.folder = root / record.id
        self.done: set[str] = set()
        self._has_folder = self.folder.exists()
        self._staging = self.folder / STAGING
        self._attachment: dict[str, str] = {}

    @property
    def _disk(self) -> Disk:
        record, storage = self.record, self.record.storage
        return Disk(record.handle, record.context, storage.fs_type, storage.mount_options)

    @property
    def is_torn_down(self) -> bool:
        record = self.record
        return not (record.deleting or self._has_folder or record.steps & {ATTACH, STAGE})

    def target(self, job: str) -> Path:
        return self.folder / job / "mount"

    async def create(self) -> None:
        record = self.record
        if record.handle:
            return
        if not (await self.driver.capabilities()).creates:
            raise CsiError("CreateVolume", "UNIMPLEMENTED", "the driver cannot create volumes")
        self._intend(record.steps, CREATE)
        asked = record.id, record.claim.size, record.storage.parameters, self._disk
        try:
            record.handle, record.context, *_ = await self.driver.create(*asked)
        except CsiError as error:
            if error.permanent:
                self._undone(record.steps, CREATE)
            raise

    async def mount(self, job: str) -> None:
        record, able = self.record, await self.driver.capabilities()
        self._has_folder = True
        mounts.make_private_folder(self.folder, record.owner.uid)
        if able.attaches and ATTACH not in self.done:
            self._intend(record.steps, ATTACH)
            self._attachment = await self.driver.attach(self._disk)
            self.done.add(ATTACH)
        if able.stages and STAGE not in self.done:
            self._intend(record.steps, STAGE)
            with suppress(FileExistsError):
                self._staging.mkdir()
            await self.driver.stage(self._disk, self._attachment, self._staging)
            self.done.add(STAGE)
        self._intend(record.jobs, job)
        target, staging = self.target(job), self._staging if able.stages else None
        mounts.make_private_folder(target.parent, record.owner.uid)
        try:
            await self.driver.publish(self._disk, self._attachment, staging, target)
        except CsiError as error:
            if error.code == "FAILED_PRECONDITION":  # The driver has lost the earlier steps.
                self.done.clear()
            raise
        if not mounts.mounts_under(target):
            raise HostError("NodePublishVolume succeeded, but nothing is mounted")
        if record.owner.uid != os.geteuid():
            await in_worker(self._hand_over, target)

    async def unmount(self, job: str) -> None:
        await _undo(self.driver.unpublish(self._disk, self.target(job)))
        mounts.remove_mount_point(self.target(job))
        mounts.remove_mount_point(self.target(job).parent)
        self._undone(self.record.jobs, job)

    async def tear_down(self) -> None:
        """Once no job has it: unstage and detach it, and delete it if that was asked for."""
        record = self.record
        self.done.clear()
        if STAGE in record.steps:
            await _undo(self.driver.unstage(self._disk, self._staging))
            mounts.remove_mount_point(self._staging)
            self._undone(record.steps, STAGE)
        mounts.remove_mount_point(self.folder)
        self._has_folder = False
        if ATTACH in record.steps:
            await _undo(self.driver.detach(self._disk))
            self._undone(record.steps, ATTACH)
        if record.deleting and CREATE in record.steps:
            try:
                await self.create()  # Only the driver knows the handle of one that timed out.
            except CsiError:
                if CREATE in record.steps:
                    raise
                return  # The driver could never have made it.
            await _undo(self.driver.delete(self._disk))
            record.handle = ""
            self._undone(record.steps, CREATE)

    def _hand_over(self, target: Path) -> None:
        """A new filesystem is root's. Where the driver forbids this, its own modes stand."""
        with suppress(OSError):
            if target.stat().st_uid == 0:
                os.chown(target, self.record.owner.uid, self.record.owner.gid)

    def _intend(self, intents: set[str], what: str) -> None:
        intents.add(what)
        self._store.save(self.record)

    def _undone(self, intents: set[str], what: str) -> None:
        intents.discard(what)
        self._store.save(self.record)


async def _undo(call: Awaitable[None]) -> None:
    try:
        await call
    except CsiError as error:
        if error.code != "NOT_FOUND":
            raise
