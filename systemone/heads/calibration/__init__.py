"""Maps from a model's label logits to probabilities that can be acted on, and when to abstain."""
