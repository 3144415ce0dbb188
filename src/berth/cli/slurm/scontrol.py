"""`scontrol`, as far as it is about jobs. submitit and Lightning requeue through it."""

import os
from collections.abc import Sequence

from berth.cli.common import host, terminal
from berth.cli.slurm import common
from berth.cli.slurm.fields import FIELDS
from berth.formats.slurm import values
from berth.host.ipc import protocol
from berth.host.jobs.selection import Selection

_USAGE = """\
Usage: scontrol requeue | hold | release JOBS
       scontrol update JobId=JOBS [TimeLimit=TIME] [Nice=N] [Priority=N]
       scontrol show job [JOBS]
       scontrol show hostnames [LIST]"""
_SHOWN = (
    "JobId=JobID JobName=JobName",
    "UserId=User Priority=Priority Restarts=Restarts",
    "JobState=State Reason=Reason ExitCode=ExitCode",
    "RunTime=Elapsed TimeLimit=Timelimit",
    "SubmitTime=Submit StartTime=Start EndTime=End",
    "Partition=Partition NumNodes=NNodes NumCPUs=NCPUS TRES=ReqTRES",
)


def main(arguments: Sequence[str]) -> None:
    verb, *rest = [*arguments] or ["help"]
    try:
        match verb.lower(), rest:
            case "requeue", [_, *_]:
                host.requeue(_selection(rest))
            case ((("hold" | "uhold" | "release") as action), [_, *_]):
                host.ask(protocol.Hold(_selection(rest), action != "release"), protocol.Done)
            case "update", [_, *_]:
                _update(rest)
            case "show", ["hostname" | "hostnames", *lists]:
                hosts = ",".join(lists) or os.environ.get("SLURM_JOB_NODELIST", "")
                terminal.echo("\n".join(map(terminal.safe, values.host_names(hosts))))
            case "show", ["job" | "jobs" | "jobid", *jobs]:
                _show(jobs)
            case "help" | "--help" | "-h", _:
                terminal.echo(_USAGE)
            case _:
                terminal.fail("scontrol: Berth lacks that; `scontrol --help` says what it has")
    except ValueError as error:
        terminal.fail(f"scontrol: {error}")


def _selection(words: Sequence[str]) -> Selection:
    if not (ranges := common.job_ranges(",".join(word.rpartition("=")[2] for word in words))):
        raise ValueError("name a job")
    return Selection(ranges)


def _update(words: Sequence[str]) -> None:
    given = {name.lower(): text for name, _, text in (word.partition("=") for word in words)}
    selection = _selection([given.pop("jobid", "") or given.pop("job", "")])
    if not given or given.keys() - {"timelimit", "nice", "priority"}:
        raise ValueError("only TimeLimit, Nice and Priority can be changed")
    priority = -values.signed(given["nice"]) if "nice" in given else None
    priority = values.signed(given["priority"]) if "priority" in given else priority
    limit = values.time_limit(given["timelimit"]) if "timelimit" in given else None
    host.ask(protocol.Update(selection, priority, limit), protocol.Done)


def _show(jobs: Sequence[str]) -> None:
    rows = common.listing(_selection(jobs) if jobs else Selection(), ended=bool(jobs))
    if jobs and not rows:
        raise ValueError(f"there is no job {jobs[0]}")
    for row in rows:
        pairs = [[each.split("=") for each in line.split()] for line in _SHOWN]
        lines = [" ".join(f"{k}={FIELDS[field](row)}" for k, field in line) for line in pairs]
        if jobs and len(rows) == 1 and (ref := host.parse_ref(row.id)):
            details = host.ask(protocol.Explain(ref), protocol.JobDetails)
            if details.command:
                lines += [f"Command={' '.join(details.command)}", f"WorkDir={details.folder}"]
        terminal.echo("\n   ".join(map(terminal.safe, lines)) + "\n")
