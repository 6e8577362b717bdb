"""How fast coevo serves, trains, runs episodes and searches its archive."""
