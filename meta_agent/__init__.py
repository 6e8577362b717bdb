"""The meta-agent: it decides what to try next, tries it, and keeps the results.

Start reading at `loop/graph.py`, which holds the whole loop.
"""
