"""What the cluster is told of a gang, besides its members' Bindings.

GangChanged ─┬─► pod_groups     its PodGroup's status, for operators
             └─► reservations   a note on its oldest member, for the next leader
"""
