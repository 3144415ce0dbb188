"""Keeps a private daemon and its jobs alive when their user logs out.

A logout ends the session's scope if logind kills users' processes, and the user's manager unless
the user lingers. So the daemon stays in a session that is spared. Otherwise it moves to a scope
of the user's manager, and the first submission turns lingering on.
"""

import asyncio
import logging
import os
import time

from berth.machine import systemd
from berth.machine.users import user_name

_RETRY_SECONDS = 60
_SHARE = "an administrator can prevent that with `sudo berth daemon install`"

log = logging.getLogger(__name__)


class LogoutGuard:
    """Made as the daemon starts, before anything that it launches."""

    def __init__(self, *, may_move: bool, may_linger: bool) -> None:
        """A daemon in the foreground belongs to whoever started it, and only its jobs move."""
        self._uid, self._may_linger = os.geteuid(), may_linger
        self._retry_at = 0.0
        self._refusal = ""
        self._login = login = systemd.own_login() if systemd.is_running() else None
        self._is_exposed = bool(login and systemd.logout_ends(login))
        self.uses_scopes = systemd.is_running() and (
            self._uid == 0 or bool(login and (self._is_exposed or systemd.lingers(self._uid)))
        )
        self.unit = "berth.service"
        """The daemon's, which must stop before its jobs do, or it would start the next."""
        if login and self.uses_scopes and may_move:
            self.unit = f"berth-daemon-{os.getpid()}.scope"
            try:
                systemd.move_to_scope(os.getpid(), self.unit, "Berth's daemon")
            except OSError as error:
                log.warning("the daemon cannot leave its login session: %s", error)
                self.uses_scopes = False

    @property
    def fact(self) -> str:
        if self._needs_lingering:
            return "ends the jobs, until lingering is on for the user"
        if self._is_trapped:
            return f"ends the jobs; {_SHARE}"
        return "jobs go on" + (", as the user lingers" if self._uid and self.uses_scopes else "")

    async def protect(self) -> tuple[str, ...]:
        """What a submitter is to be told. One who has turned this off is told nothing."""
        if not self._may_linger:
            return ()
        if self._is_trapped:
            return (f"logging out will kill your jobs; {_SHARE}",)
        if not self._needs_lingering:
            return ()
        if time.monotonic() >= self._retry_at:
            try:
                await asyncio.to_thread(systemd.enable_lingering, self._uid)
            except OSError as error:
                self._refusal, self._retry_at = str(error), time.monotonic() + _RETRY_SECONDS
            else:
                return (
                    "lingering is now on for your user, so that jobs outlive your logout;"
                    " `loginctl disable-linger` turns it off",
                )
        return (
            f"logging out will kill your jobs, as lingering cannot be turned on ({self._refusal});"
            f" an administrator can run `sudo loginctl enable-linger {user_name(self._uid)}`",
        )

    @property
    def _needs_lingering(self) -> bool:
        return bool(self._uid) and self.uses_scopes and not systemd.lingers(self._uid)

    @property
    def _is_trapped(self) -> bool:
        return self._is_exposed and not self.uses_scopes
