from tests.evals.conftest import workspace

__all__ = ["workspace"]
