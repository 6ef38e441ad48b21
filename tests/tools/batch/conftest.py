from tests.fit.evals.conftest import workspace

__all__ = ["workspace"]
