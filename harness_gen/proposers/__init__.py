"""The four kinds of proposer: builtin, llm, command and inbox."""
