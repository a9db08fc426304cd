"""Running totals by time and tags, folded from a log so that no event counts twice."""
