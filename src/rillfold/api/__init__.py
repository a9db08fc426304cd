"""The Python API: the same calls for a folder, a database or a server, blocking or async."""
