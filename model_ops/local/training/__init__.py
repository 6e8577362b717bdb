"""Training and merging, which run in the building worker."""
