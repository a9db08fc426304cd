"""Search over records, through an index that follows the log."""
