from tests.fit.training.conftest import engines, run, trained_once, triage  # noqa: F401
