"""What clients, the daemon and supervisors say to each other, and how it is sent."""
