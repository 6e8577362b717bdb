"""Stores what a run knows: its records, the SQLite store, the FAISS index and the lineage."""
