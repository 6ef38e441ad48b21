from tests.fit.training.conftest import engines, trained_once, triage  # noqa: F401
