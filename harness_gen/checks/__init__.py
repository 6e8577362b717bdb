"""What can be known to be wrong with a harness without running it."""
