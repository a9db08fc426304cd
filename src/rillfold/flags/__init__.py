"""Feature flags, and the recorded settings that they share with feature switches."""
