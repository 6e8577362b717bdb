"""What a report holds, how that is worked out, and how it is worded."""
