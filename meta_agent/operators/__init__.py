"""The operators, each of which makes an attempt in its own way. `table.py` lists them."""
