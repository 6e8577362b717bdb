"""The search loop, and the scheduler that chooses the operator of each attempt."""
