"""From an accepted job to its end. Start with `scheduler`.

workstation, gpus           the machine as the engine's node, and jobs as its pods
admission                   whether a job could ever run
job_table, dependencies     the unfinished jobs, and what they come after
lifecycle, offers           a whole job, and which of its tasks the engine sees
attempts, usage             a task's start and end, and what it used
gang_mounts, gang_choice    a gang's volumes, before it is offered
loop                        the engine on the event loop
runs, run_files             a placed task, handed to a supervisor
environment, gpu_access     its variables, and its cards
batch, end_commands         a batch job's variables and files; `--on-end`
queue_rules                 users' caps, and where a job's queue really is
progress                    retries, and a Job's own outcome
"""
