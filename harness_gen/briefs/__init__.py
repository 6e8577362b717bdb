"""What a proposer is told. Of dev that is only aggregates, and of test nothing."""
