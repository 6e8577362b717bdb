"""Code that runs inside model workers. The engine's process never imports it."""
