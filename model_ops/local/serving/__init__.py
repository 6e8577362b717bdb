"""The built-in inference engine, which runs in the serving worker."""
