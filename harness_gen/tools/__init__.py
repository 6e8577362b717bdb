"""The tools that a proposer can call: look-ups in the archive, edits, and next steps."""
