"""The rerank API of Cohere, which Jina and most RAG frameworks speak too."""
