"""What Berth leaves in a cluster once it is uninstalled, and the kubectl lines that clear it.

objects   the few fields that are read, and the reading, which changes nothing
traces    waiting pods, templates, locks, notes, stand-ins, reservations, Leases and webhooks
report    the answer
"""
