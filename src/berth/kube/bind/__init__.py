"""Carrying out the engine's placements: one pipeline of stages, with the Binding last.

Start with `stage`, the interface, and `pipeline`, which runs it. A placement skips the stages that
do not concern it, so a plain pod has only the Binding.

Phase       Stages                                    Then
provision   volumes, fractions: ended reservations    the gang barrier
order       cores
reserve     DryRun, a gang's note, claims/            the gang barrier
permit      shares/stages: the node's queue           the engine checks its decision again
bind        shares/stages: lock, annotations; binding, or for a fraction its BindRequest
"""
