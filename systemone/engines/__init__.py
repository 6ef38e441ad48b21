"""The engines. Only this package imports vllm, torch or transformers, and only to make one."""
