"""Holds the code that runs inside model workers. The engine never imports it."""
