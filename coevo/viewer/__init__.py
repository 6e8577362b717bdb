"""Serves the local web app, and writes the report files that share its pages."""
