"""The commands' side: ask the daemon, attach to a job, read its log. It must load quickly."""
