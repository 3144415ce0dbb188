"""The daemon's limits and settings, as JSON and for people."""

from collections.abc import Sequence

from berth.cli.common.terminal import echo, echo_table, safe
from berth.host.jobs.settings import EVERYONE, Settings
from berth.model.answers import Result
from berth.model.resources import MEMORY, format_amount
from berth.model.times import format_duration


class UserCaps(Result, frozen=True):
    """What holds for one user; `*` is each of the others."""

    user: str
    gpu_count: int | None
    cpu_count: int | None
    memory_bytes: int | None
    jobs: int | None


class Limits(Result, frozen=True):
    """What `berth limits` shows."""

    users: list[UserCaps]
    default_time_seconds: float | None
    max_time_seconds: float | None
    warnings: Sequence[str] = ()

    @classmethod
    def of(cls, settings: Settings, warnings: Sequence[str] = ()) -> "Limits":
        caps = {user: settings.caps_of(user) for user in (EVERYONE, *sorted(settings.caps))}
        users = [UserCaps(user, it.gpus, it.cpus, it.memory, it.jobs) for user, it in caps.items()]
        default = settings.default_time or settings.max_time
        return cls(users, default or None, settings.max_time or None, warnings)


class Config(Result, frozen=True):
    """What `berth config` shows."""

    keep_seconds: float
    keep_jobs: int
    partitions: Sequence[str]
    warnings: Sequence[str] = ()


def echo_limits(limits: Limits) -> None:
    rows = []
    for it in limits.users:
        memory = it.memory_bytes and format_amount(MEMORY, it.memory_bytes)
        amounts = (
            "-" if n is None else str(n) for n in (it.gpu_count, it.cpu_count, memory, it.jobs)
        )
        rows.append(["(each)" if it.user == EVERYONE else it.user, *amounts])
    echo_table(("USER", "GPUS", "CPUS", "MEMORY", "JOBS"), rows, right=range(1, 5))
    default, most = (
        format_duration(each) if each else "none"
        for each in (limits.default_time_seconds, limits.max_time_seconds)
    )
    echo(f"Default time limit: {default}. Longest: {most}.")


def echo_config(config: Config) -> None:
    kept = format_duration(config.keep_seconds)
    echo(f"Ended jobs are kept for {kept}, and at most {config.keep_jobs:,} of them.")
    echo(f"Partitions that stand for this machine: {safe(', '.join(config.partitions) or 'none')}.")
