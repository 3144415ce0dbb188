"""Jobs' volumes on one machine.

    manager ─► folders                    scratch space, configMaps and secrets
       ├─────► paths                      whether host paths answer
       └─────► reconciler ──► CSI driver  claims, by way of the operation table
                   └────────► store       intent, written before each call

`jobs.mounts` says what a job mounts. The job's own process makes the mounts, with
`machine.bubblewrap`.
"""
