"""The frozen test, its controls and its verdict. The search cannot import this package."""
