"""Prompt formats that state a whole prompt as Jinja templates. docs/prompts.md is the reference."""
