"""A stream's archive: a copy of its log that outlasts retention, and Parquet made from that."""
