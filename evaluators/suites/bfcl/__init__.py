"""Tool calling on the Berkeley Function Calling Leaderboard's single-turn Python tasks."""
