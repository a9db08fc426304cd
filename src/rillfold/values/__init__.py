"""Replicated values, stored on any engine by one mechanism."""
