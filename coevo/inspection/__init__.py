"""What a user asks of a run, answered as records for the terminal and the viewer alike."""
