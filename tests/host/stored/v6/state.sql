-- A database of version 6, with every kind of record. Never edit it.
PRAGMA user_version = 6;
BEGIN TRANSACTION;
CREATE TABLE cordons (subject TEXT PRIMARY KEY);
INSERT INTO "cordons" VALUES('GPU-a');
INSERT INTO "cordons" VALUES('this machine');
CREATE TABLE end_commands (job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE);
INSERT INTO "end_commands" VALUES(6);
CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        token TEXT NOT NULL,       -- of the request, which a client may repeat
        submitted REAL NOT NULL,   -- Unix time, like all the times here
        owner TEXT NOT NULL,       -- JSON: jobs.Identity
        spec TEXT NOT NULL,        -- JSON: jobs.Spec
        program TEXT NOT NULL      -- JSON: jobs.Program
    , original INTEGER, started REAL, outcome TEXT);
INSERT INTO "jobs" VALUES(1,'1000/token',1.0,'{"uid":1000,"gid":100,"groups":[100,27],"name":"ada","group_names":["users","sudo"]}','{"name":"plain","ask":{"cpus":1,"memory":67108864}}','{"stages":[[{"argv":["L2Jpbi9lY2hv","a2VwdA=="],"folder":"Lw=="}]],"env":{}}',NULL,5.0,NULL);
INSERT INTO "jobs" VALUES(2,'1000/token',2.0,'{"uid":1000,"gid":100,"groups":[100,27],"name":"ada","group_names":["users","sudo"]}','{"name":"naïve","ask":{"cpus":1,"memory":67108864,"gpus":1,"gpu_memory":4096,"time_limit":3600.0,"priority":-3,"queue":"root.lab","preemptible":true},"cap":2,"after":[{"job":1}],"gang":{"name":"ring","minimum":2},"attached":true,"policy":{"backoff_limit_per_index":6,"deadline":0,"first_delay":10.0}}','{"stages":[[{"argv":["aW5pdA=="],"folder":"Lw=="}],[{"argv":["YQ==","/w=="],"folder":"L3c=","env":{"Sw==":"dg=="},"mounts":[{"source":{"type":"HostPath","path":"L3Nydi//","create":true,"is_file":true},"target":"L2E=","read_only":true,"sub_path":"sub"},{"source":{"type":"Scratch","name":"tmp","memory":true,"size":1048576},"target":"L2I="},{"source":{"type":"Files","name":"secret","files":[{"path":"key","data":"AAE=","mode":256}]},"target":"L2M="},{"source":{"type":"Claim","name":"data","size":1073741824,"storage_class":"fast","exclusive":true,"ephemeral":true},"target":"L2Q="},{"source":{"type":"HostPath","path":"L3Nydg=="},"target":"L2U="},{"source":{"type":"Scratch","name":"disk"},"target":"L2Y="},{"source":{"type":"Claim","name":"kept"},"target":"L2c="}]}]],"env":{"UEFUSA==":"L2Jpbg=="},"umask":63,"terminal":true,"index_variable":"Sk9CX0NPTVBMRVRJT05fSU5ERVg=","limits":{"7":1024}}',NULL,5.0,NULL);
INSERT INTO "jobs" VALUES(3,'1000/token',3.0,'{"uid":1000,"gid":100,"groups":[100,27],"name":"ada","group_names":["users","sudo"]}','{"name":"plain","ask":{"cpus":1,"memory":67108864}}','{"stages":[[{"argv":["L2Jpbi9lY2hv","a2VwdA=="],"folder":"Lw=="}]],"env":{}}',NULL,5.0,NULL);
INSERT INTO "jobs" VALUES(4,'1000/token',4.0,'{"uid":1000,"gid":100,"groups":[100,27],"name":"ada","group_names":["users","sudo"]}','{"name":"plain","ask":{"cpus":1,"memory":67108864}}','{"stages":[[{"argv":["L2Jpbi9lY2hv","a2VwdA=="],"folder":"Lw=="}]],"env":{}}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(5,'1000/again',5.0,'{"uid":1000,"gid":100,"groups":[100,27],"name":"ada","group_names":["users","sudo"]}','{"name":"policed","ask":{"cpus":1,"memory":67108864},"policy":{"backoff_limit":4,"backoff_limit_per_index":1,"max_failed_indexes":0,"failure_rules":[{"action":"FailJob","exit_codes":[1,2],"negated":true,"command":0},{"action":"Ignore"}],"success_rules":[{"intervals":[[0,0],[2,3]],"count":1}],"work_queue":true,"deadline":60.0,"first_delay":1.0}}','{"stages":[[{"argv":["YQ=="],"folder":"Lw==","indexed_words":[0]}]],"env":{},"grace":30.0}',3,6.0,'{"state":"succeeded","status":0,"note":"rule 0"}');
INSERT INTO "jobs" VALUES(6,'1000/batch',6.0,'{"uid":1000,"gid":100,"groups":[100,27],"name":"ada","group_names":["users","sudo"]}','{"name":"batch","ask":{"cpus":1,"memory":67108864,"cards":["GPU-a"]},"after":[{"job":2,"task":0,"on":"end"}],"held_by":"root","requeue":{"on_request":false,"when_lost":true,"at_limit":2},"numbered":[3,3]}','{"stages":[[{"argv":["L2Jpbi9lY2hv","a2VwdA=="],"folder":"Lw=="}]],"env":{},"warning":{"number":10,"seconds":90,"to_steps":true},"batch":{"script":"IyEvYmluL3NoCg==","interpreter":["L2Jpbi9zaA=="],"input":"L2k=","output":"L28tJWo=","error":"L2U=","append":true},"on_end":"dHJ1ZQ=="}',NULL,NULL,NULL);
CREATE TABLE settings (record TEXT NOT NULL);
INSERT INTO "settings" VALUES('{"caps":{"*":{"gpus":1,"cpus":2,"memory":3,"jobs":4}},"default_time":60,"max_time":120,"kept_seconds":5,"kept_jobs":6,"partitions":["gpu"]}');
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
        retry_at REAL, queue TEXT, ignored INTEGER NOT NULL DEFAULT 0, used TEXT, restarts INTEGER NOT NULL DEFAULT 0, timeouts INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (job, task)
    ) WITHOUT ROWID;
INSERT INTO "tasks" VALUES(1,-1,'succeeded','{"token":"a0","boot":"an earlier boot","cpus":"0","held_cpus":"0","memory":67108864,"gpus":[{"uuid":"GPU-a","index":0,"memory":4096}],"shared":true,"port":20001,"cgroups":["/no/such"]}',5.0,4000000000.0,0,'',0,NULL,'root.lab',0,NULL,0,0);
INSERT INTO "tasks" VALUES(2,0,'failed','{"token":"a1","boot":"an earlier boot","cpus":"0","held_cpus":"0","memory":67108864,"gpus":[{"uuid":"GPU-a","index":0,"memory":4096}],"shared":true,"port":20001,"cgroups":["/no/such"]}',5.0,4000000000.0,3,'',0,NULL,'root.lab',0,NULL,0,0);
INSERT INTO "tasks" VALUES(2,1,'cancelled',NULL,NULL,4000000000.0,143,'cancelled by ada',0,NULL,NULL,0,NULL,0,0);
INSERT INTO "tasks" VALUES(2,2,'timed-out','{"token":"a2","boot":"an earlier boot","cpus":"0","held_cpus":"0","memory":67108864,"gpus":[{"uuid":"GPU-a","index":0,"memory":4096}],"shared":true,"port":20001,"cgroups":["/no/such"]}',5.0,4000000000.0,124,'time',0,NULL,'root.lab',0,NULL,0,0);
INSERT INTO "tasks" VALUES(2,3,'out-of-memory','{"token":"a3","boot":"an earlier boot","cpus":"0","held_cpus":"0","memory":67108864,"gpus":[{"uuid":"GPU-a","index":0,"memory":4096}],"shared":true,"port":20001,"cgroups":["/no/such"]}',5.0,4000000000.0,137,'memory',0,NULL,'root.lab',0,NULL,0,0);
INSERT INTO "tasks" VALUES(2,4,'lost','{"token":"a4","boot":"an earlier boot","cpus":"0","held_cpus":"0","memory":67108864,"gpus":[{"uuid":"GPU-a","index":0,"memory":4096}],"shared":true,"port":20001,"cgroups":["/no/such"]}',5.0,4000000000.0,125,'reboot',0,NULL,'root.lab',0,NULL,0,0);
INSERT INTO "tasks" VALUES(2,5,'waiting',NULL,NULL,NULL,NULL,'attempt 2 failed',2,4000000000.0,NULL,0,NULL,0,0);
INSERT INTO "tasks" VALUES(3,0,'running','{"token":"a5","boot":"an earlier boot","cpus":"0","held_cpus":"0","memory":67108864,"gpus":[{"uuid":"GPU-a","index":0,"memory":4096}],"shared":true,"port":20001,"cgroups":["/no/such"]}',5.0,NULL,NULL,'',0,NULL,'root.lab',0,NULL,0,0);
INSERT INTO "tasks" VALUES(3,1,'stopping','{"token":"a6","boot":"an earlier boot","cpus":"0","held_cpus":"0","memory":67108864,"gpus":[{"uuid":"GPU-a","index":0,"memory":4096}],"shared":true,"port":20001,"cgroups":["/no/such"]}',5.0,NULL,NULL,'cancelled by ada',0,NULL,'root.lab',0,NULL,0,0);
INSERT INTO "tasks" VALUES(4,-1,'waiting',NULL,NULL,NULL,NULL,'',0,NULL,NULL,0,NULL,0,0);
INSERT INTO "tasks" VALUES(5,0,'succeeded',NULL,NULL,4000000000.0,0,'',1,NULL,NULL,2,'{"cpuSeconds":1.5,"peakMemoryBytes":4096,"gpus":[{"index":1,"peakMemoryMiB":900,"utilisation":0.25,"idleSeconds":4.0,"sampledSeconds":8.0}]}',0,0);
INSERT INTO "tasks" VALUES(6,3,'waiting',NULL,NULL,NULL,NULL,'',0,NULL,NULL,0,NULL,2,1);
CREATE TABLE uncounted (job INTEGER NOT NULL, task INTEGER NOT NULL);
CREATE TABLE usage (
        queue TEXT NOT NULL, user TEXT NOT NULL, model TEXT NOT NULL,
        started REAL NOT NULL, ended REAL NOT NULL,
        gpus REAL NOT NULL, cpus REAL NOT NULL, gib REAL NOT NULL, lost REAL NOT NULL
    );
INSERT INTO "usage" VALUES('root.lab','ada','L4',3600.0,7200.0,1800.0,3600.0,225.0,900.0);
CREATE TABLE volumes (
        id TEXT PRIMARY KEY,
        record TEXT NOT NULL       -- JSON: volumes.store.VolumeRecord
    );
INSERT INTO "volumes" VALUES('berth-01','{"id":"berth-01","owner":{"uid":1000,"gid":100,"groups":[100,27],"name":"ada","group_names":["users","sudo"]},"claim":{"type":"Claim","name":"data","size":1073741824,"storage_class":"fast","exclusive":true,"ephemeral":true},"storage":{"socket":"/no/such/csi.sock","default":true,"parameters":{"pool":"nvme"},"fsType":"xfs","mountOptions":["noatime"],"timeoutSeconds":30.0},"handle":"h","context":{"k":"v"},"steps":["stage"],"jobs":["3.0"],"deleting":true}');
CREATE INDEX jobs_by_token ON jobs (token);
CREATE INDEX jobs_by_original ON jobs (original) WHERE original NOTNULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',7);
COMMIT;
