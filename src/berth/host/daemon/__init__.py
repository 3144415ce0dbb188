"""The daemon's process: `main` starts it, `server` takes requests, and `handlers` answers them."""
