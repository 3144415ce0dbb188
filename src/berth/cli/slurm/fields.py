"""A job's fields, under the names and in the forms that Slurm prints."""

import socket
import time
from collections.abc import Callable

from berth.cli.slurm.common import STATES, clock, job_id, moment
from berth.host.ipc.protocol import JobRow

_REASONS = {
    "Dependency": "Dependency",
    "Held": "JobHeldUser",
    "ArrayCap": "JobArrayTaskLimit",
    "BackOff": "BeginTime",
    "InLine": "None",
    "UserLimitExceeded": "AssocGrpTRES",
    "NodeUnschedulable": "ReqNodeNotAvail",
}
_HOST = socket.gethostname().partition(".")[0]


def elapsed(row: JobRow) -> float:
    return (row.ended or time.time()) - row.started if row.started else 0


def reason(row: JobRow) -> str:
    return _REASONS.get(row.reasons[0].code, "Resources") if row.reasons else "None"


def node(row: JobRow) -> str:
    return _HOST if row.started else ""


def partition(row: JobRow) -> str:
    """The default queues, one for each user, are no partitions."""
    parent, _, name = (row.queue or "").rpartition(".")
    return "berth" if parent in ("", "root.users", "root.preemptible") else name


def memory(amount: int) -> str:
    return f"{amount >> 30}G" if not amount % 2**30 else f"{amount >> 20}M"


def tres(row: JobRow) -> str:
    gpus = f"gres/gpu={row.gpu_count}," if row.gpu_count else ""
    return f"cpu={row.cpu_count},{gpus}mem={memory(row.memory)},node=1"


def exit_code(row: JobRow) -> str:
    """The status, and the signal."""
    status = row.exit_status or 0
    if not row.started or row.state == "timed-out":
        return "0:0"
    return f"0:{status - 128}" if status > 128 else f"{status}:0"


FIELDS: dict[str, Callable[[JobRow], object]] = {
    "JobID": job_id,
    "JobName": lambda row: row.name,
    "User": lambda row: row.user,
    "Account": lambda row: "",
    "Partition": partition,
    "State": lambda row: STATES[row.state][0],
    "Reason": reason,
    "ExitCode": exit_code,
    "Priority": lambda row: row.priority,
    "Restarts": lambda row: row.restarts,
    "Submit": lambda row: moment(row.submitted, "Unknown"),
    "Start": lambda row: moment(row.started, "None" if row.ended else "Unknown"),
    "End": lambda row: moment(row.ended, "Unknown"),
    "Elapsed": lambda row: clock(elapsed(row)),
    "ElapsedRaw": lambda row: int(elapsed(row)),
    "Timelimit": lambda row: (
        clock(row.time_limit_seconds) if row.time_limit_seconds else "UNLIMITED"
    ),
    "NodeList": lambda row: node(row) or "None assigned",
    "NNodes": lambda row: 1,
    "NCPUS": lambda row: row.cpu_count,
    "ReqCPUS": lambda row: row.cpu_count,
    "AllocCPUS": lambda row: row.cpu_count if row.started else 0,
    "ReqMem": lambda row: memory(row.memory),
    "ReqTRES": tres,
    "AllocTRES": lambda row: tres(row) if row.started else "",
    "MaxRSS": lambda row: f"{row.used.memory >> 10}K" if row.used and row.used.memory else "",
    "TotalCPU": lambda row: clock((row.used and row.used.cpu_seconds) or 0),
}
