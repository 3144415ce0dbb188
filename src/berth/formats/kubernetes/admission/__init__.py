"""What an API server would do to a new pod: its `plugins`, `validation` and `quotas`."""
