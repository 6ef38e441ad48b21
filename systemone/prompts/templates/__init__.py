"""Prompt formats that state a whole prompt as Jinja templates. See docs/reference/prompts.md."""
