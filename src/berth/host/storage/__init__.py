"""The daemon's folder: its database, logs and queue file. `migrations` says how it may change."""
