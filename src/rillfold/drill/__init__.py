"""Local deployments of real servers, and the faults to inflict on them. All of it on loopback."""
