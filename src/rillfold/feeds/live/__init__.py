"""Live feeds: writers announce what they wrote, and each process hands it to its watchers."""
