"""HTTP: the native routes, and the protocols of other systems."""
