"""YuniKorn's configuration, read and judged as YuniKorn does.

    reader ─► config_maps ─► nodes ─► schema ─► validation ─► resolve ─► QueueConfig
    (forms)   (merge, gzip)  (YAML)   (types)   (the verdict)  (meaning, traps)

YuniKorn judges a file twice. Its validator gives the verdict; loading can then still fail, which
is `Unloadable` here. Whatever it would silently ignore is a warning.
"""
