"""The one way to call a model: it reserves, retries and bills every call."""
