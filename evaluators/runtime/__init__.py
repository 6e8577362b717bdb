"""Provides what a harness needs around it: the model client's routing, the tools and the memory.

It imports nothing else of coevo, and the sandbox and an export run the same code.
"""
