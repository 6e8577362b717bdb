"""Routes every model call through one gateway, which reserves budget, retries and bills."""
