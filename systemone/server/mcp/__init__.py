"""Serves decide, extract and rerank to agents, as tools of the Model Context Protocol."""
