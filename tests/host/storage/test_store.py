"""The rule by which old jobs go."""

from contextlib import closing

import pytest

from berth.host.daemon.main import prune
from berth.host.jobs.settings import Settings
from berth.host.jobs.values import Command, Identity, JobRef, JobSpec, NewJob, Outcome, Program
from berth.host.storage.database import Database
from berth.host.storage.home import Home
from berth.host.storage.logs import log_parts
from berth.host.storage.store import JobStore

OWNER = Identity(7, 7, (), "ada")
NEW_JOB = NewJob(JobSpec("x"), Program(((Command((b"true",), b"/"),),), {}))
DAY = 86400


@pytest.mark.parametrize(("kept", "left"), [(10, [2, 3, 4]), (1, [3, 4])])
def test_jobs_and_logs_go_by_age_and_by_count_but_never_unfinished(tmp_path, kept, left):
    home = Home(tmp_path)
    with closing(Database(home.database)) as database:
        store = JobStore(database)
        store.add("token", OWNER, [NEW_JOB] * 4, 0)
        home.log(7, JobRef(1)).parent.mkdir(parents=True)
        for job in range(1, 5):
            for part in log_parts(home.log(7, JobRef(job))):
                part.touch()
        for job, day in ((1, 9), (2, 11), (3, 12)):
            store.cancel([JobRef(job)], Outcome("cancelled", 143), day * DAY)
        store.keep_settings(Settings(kept_jobs=kept))
        prune(home, store, 40 * DAY)
        assert [job for job in range(1, 5) if store.header(job)] == left
        assert sorted({int(log.name[0]) for log in home.logs.glob("*/*")}) == left
