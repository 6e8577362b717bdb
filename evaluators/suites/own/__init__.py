"""The user's own suite or scorer, which runs in processes that can be ended if it hangs."""
