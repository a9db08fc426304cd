"""Places that hold named files, and blobs that are erasure-coded across three of them."""
