"""Decides: the LangGraph graph, the choice of parent and operator, curation and budget."""
