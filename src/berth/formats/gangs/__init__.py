"""Gangs, from the conventions that declare them to the model's one form.

    pod_groups   an object describes the gang (Volcano, coscheduling, Kubernetes) ─► Gang, an object
    task_groups  a pod's annotation describes it (YuniKorn) ─► Membership.declared
    members      which gang a pod is in; `topology` says which domain it shares with the others
    reservations the note on a pod by which held room outlives a restart

`conventions` names the gangs. What operators would add to a manifest is in `formats.workloads`.
"""
