"""What the systems that declare gangs have in common.

conventions    names a gang after the system that declared it
topology       which domain a member shares with the others
reservations   the note on a pod by which kept room outlives a restart
"""
