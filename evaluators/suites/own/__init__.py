"""Runs the user's own suite or scorer, in processes that can be ended if it hangs."""
