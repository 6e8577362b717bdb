"""The builtin proposer: a library of source edits, for campaigns with no large model."""
