"""Streams: events go into a log, and every stat and generated feed is a fold of that log."""
