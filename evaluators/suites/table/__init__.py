"""Makes tasks from the rows of the user's own table."""
