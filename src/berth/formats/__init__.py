"""Documents, and their translation into the model. `manifests.load` is the way in for files.

    documents ─► inventory ─► workloads ─► admission ─► pods ─► Pod
    (bytes)      + checks     (their pods) (defaults)   nodes ─► Node
                                                        objects ─► Fact

A live scheduler's objects have been through an API server, and go straight to the last column.

    claims, cpus, gangs, hami, volumes   what each subject adds to pods, nodes and objects
    yunikorn, traces, webhook            queue files, recorded workloads, admission reviews
    schema, quantities, names            the vocabulary that they all share
    abridge                              an object without its secrets, for a snapshot
"""
