"""`berth apply`: Pods and Jobs as this machine's jobs. Start with `reader`."""
