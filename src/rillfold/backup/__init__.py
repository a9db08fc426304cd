"""Moving all of a store's data through a file, between any two engines."""
