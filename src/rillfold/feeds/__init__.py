"""Feeds, merged when they are read: a write touches one feed, however many follow it."""
