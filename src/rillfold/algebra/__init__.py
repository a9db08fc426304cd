"""Values that merge. Pure: no I/O, no wall clock, no global random."""
