"""Time series: points in order of time, under a key."""
