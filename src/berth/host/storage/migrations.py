"""The versions of a daemon's folder. What one release stored, every later release opens.

The folder's version is how many of these scripts have run, and SQLite keeps it as `user_version`.
Append a script, and never edit one, whenever an older Berth would misread what a newer one stores:
a table, a record's JSON, a file of `home.Home`, or a supervisor's record. The script may be empty.
Then add a sample of the new version to `tests/host/stored/`, and leave the old samples as they are.
"""

MIGRATIONS = (
    """
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        token TEXT NOT NULL,       -- of the request, which a client may repeat
        submitted REAL NOT NULL,   -- Unix time, like all the times here
        owner TEXT NOT NULL,       -- JSON: jobs.Identity
        spec TEXT NOT NULL,        -- JSON: jobs.Spec
        program TEXT NOT NULL      -- JSON: jobs.Program
    );
    CREATE INDEX jobs_by_token ON jobs (token);
    CREATE TABLE tasks (
        job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
        task INTEGER NOT NULL,     -- its index, or -1 if the job is no array
        state TEXT NOT NULL DEFAULT 'waiting',   -- or running, stopping, or a jobs.Ending
        "grant" TEXT,              -- JSON: jobs.Grant
        started REAL,
        ended REAL,
        status INTEGER,
        note TEXT NOT NULL DEFAULT '',
        failures INTEGER NOT NULL DEFAULT 0,     -- the runs that failed and were retried
        retry_at REAL,
        PRIMARY KEY (job, task)
    ) WITHOUT ROWID;
    CREATE TABLE cordons (subject TEXT PRIMARY KEY);   -- a card's UUID, or 'this machine'
    CREATE TABLE volumes (
        id TEXT PRIMARY KEY,
        record TEXT NOT NULL       -- JSON: volumes.store.VolumeRecord
    );
    """,
    "ALTER TABLE tasks ADD COLUMN queue TEXT",  # The one that it started in.
    """
    ALTER TABLE jobs ADD COLUMN original INTEGER;  -- of a rerun, the job that was submitted first
    ALTER TABLE jobs ADD COLUMN started REAL;      -- when its first task did
    ALTER TABLE jobs ADD COLUMN outcome TEXT;      -- JSON: jobs.Outcome, if a policy decided it
    ALTER TABLE tasks ADD COLUMN ignored INTEGER NOT NULL DEFAULT 0;  -- failures that do not count
    CREATE INDEX jobs_by_original ON jobs (original) WHERE original NOTNULL;
    UPDATE jobs SET started = (SELECT min(started) FROM tasks WHERE job = id);
    -- Retries become a policy. Where they had no end, the time limit now ends them.
    UPDATE jobs SET spec = json_set(json_remove(spec, '$.retries'), '$.policy', json_object(
        CASE WHEN json_extract(spec, '$.retries.per_task')
            THEN 'backoff_limit_per_index' ELSE 'backoff_limit' END,
        json_extract(spec, '$.retries.limit'),
        'deadline',
        CASE WHEN json_extract(spec, '$.retries.limit') IS NULL
            THEN coalesce(json_extract(spec, '$.ask.time_limit'), 0) ELSE 0 END,
        'first_delay',
        json_extract(spec, '$.retries.first_delay')
    )) WHERE json_valid(spec) AND json_type(spec, '$.retries') = 'object'
    """,
    """
    CREATE TABLE usage (           -- model.usage.Span
        queue TEXT NOT NULL, user TEXT NOT NULL, model TEXT NOT NULL,
        started REAL NOT NULL, ended REAL NOT NULL,
        gpus REAL NOT NULL, cpus REAL NOT NULL, gib REAL NOT NULL, lost REAL NOT NULL
    );
    CREATE TABLE uncounted (job INTEGER NOT NULL, task INTEGER NOT NULL);  -- until the next start
    INSERT INTO uncounted SELECT job, task FROM tasks
        WHERE "grant" NOTNULL AND started NOTNULL AND ended NOTNULL
    """,
    "ALTER TABLE tasks ADD COLUMN used TEXT",  # JSON: jobs.Used, of its last run.
    """
    CREATE TABLE settings (record TEXT NOT NULL);  -- at most one row; JSON: jobs.Settings
    CREATE TABLE end_commands (job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE);  -- due
    ALTER TABLE tasks ADD COLUMN restarts INTEGER NOT NULL DEFAULT 0;  -- runs before this one
    ALTER TABLE tasks ADD COLUMN timeouts INTEGER NOT NULL DEFAULT 0;  -- those that met their limit
    UPDATE jobs SET spec = json_set(spec, '$.after', json((
        SELECT json_group_array(json_object('job', value)) FROM json_each(spec, '$.after')
    ))) WHERE json_valid(spec) AND json_type(spec, '$.after') = 'array'
    """,
)
