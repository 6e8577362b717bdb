"""The proposer that needs no large model."""
