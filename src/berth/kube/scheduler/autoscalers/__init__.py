"""What autoscalers are shown. They add nodes for pods that are marked `Unschedulable`, if by
kube-scheduler's rules those fit on no node that exists, and would on a new one.

    scale_up    which waiting pods ask for nodes, and which through a stand-in
    quota       of those that lack nodes, the ones that their queues would admit together
    held_room   the requests that fit a node, to one who does not see its placeholders
    stand_ins   pods that ask in another's place
"""
