"""From an accepted job to its end. Start with `scheduler`.

workstation, gpus           the machine as the engine's node, and jobs as its pods
admission                   whether a job could ever run
job_table, dependencies     the unfinished jobs, and what they come after
gang_mounts, gang_choice    a gang's volumes, before it is offered
loop                        the engine on the event loop
runs, environment           a placed task, handed to a supervisor
batch, end_commands         a batch job's variables and files; `--on-end`
queue_rules                 users' caps, and where a job's queue really is
progress                    retries, and a Job's own outcome
"""
