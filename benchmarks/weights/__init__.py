"""Compares coevo with harness-only search and with plain fine-tuning, on public data."""
