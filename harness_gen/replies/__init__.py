"""Turns what a model wrote into a harness, or into the reason why it is not one."""
