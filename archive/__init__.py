"""Remembers: the records, the store, the FAISS index and the NetworkX lineage."""
