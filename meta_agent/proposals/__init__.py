"""Gets harness edits from the proposer, and checks them before they cost a dev episode."""
