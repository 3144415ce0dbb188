"""Jobs and their mounts as plain values, which all of the workstation's processes share."""
