from tests.evals.conftest import desk

__all__ = ["desk"]
