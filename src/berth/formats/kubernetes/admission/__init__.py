"""What an API server would do to a new pod: `new_pods` runs its `plugins`, then `validation`."""
