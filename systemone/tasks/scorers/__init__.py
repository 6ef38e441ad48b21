"""Each kind of model as the tasks use it: it turns questions, or documents, into logits."""
