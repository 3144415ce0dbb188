"""The pods that wait, and the changes that make one worth trying again.

backlog     the active queue, and the groups of pods that were refused alike
keys        what such a group has in common
sleepers    which groups a change wakes
openings    which groups could use the room that a node has gained
"""
