"""Ordered logs of events: what one provides (`contract`), and those that do."""
