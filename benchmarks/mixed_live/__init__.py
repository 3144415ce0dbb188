"""How soon a new pod that fits is bound, on the busy cluster with its backlog standing.

    .venv/bin/python -m benchmarks.mixed_live [--nodes 1000] [--seed 1] [--seconds 120]

`install` puts the cluster on a real API server, and a real `berth scheduler` starts on it.

    settling    it decides the backlog, preemptions included, until nothing has moved for a while
    steady      running pods end in every pool, and the backlog takes their room

Throughout, `probes` are created and timed, and `workload` stands in for the kubelets. The exit
status is 1 if a probe is never bound or the run was not as described; a missed target is only
printed. Linux only.
"""
