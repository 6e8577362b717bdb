"""The local web app, and the report files that share its pages."""
