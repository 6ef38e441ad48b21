import numpy as np
import pytest

from systemone.heads.certification import certify_recall, min_relevant


@pytest.mark.parametrize(("count", "min_recall"), [(59, 0.95), (200, 0.9), (1000, 0.8)])
def test_the_recall_falls_short_in_about_one_trial_of_twenty(count, min_recall):
    """Scores are uniform, so the true recall of a cut-off is known."""
    trials = np.random.default_rng(0).random((400, count)).tolist()
    recalls = np.array([1 - certify_recall(scores, min_recall).score for scores in trials])
    assert 0.01 < (recalls < min_recall).mean() < 0.07


def test_with_the_fewest_documents_the_cut_off_keeps_them_all():
    assert [min_relevant(share) for share in (0.9, 0.95, 0.99)] == [29, 59, 299]
    assert certify_recall(np.linspace(0.1, 0.9, 59).tolist(), 0.95).kept == 59


def test_tied_scores_are_kept_together():
    assert certify_recall([0.0] * 50 + [1.0] * 50, 0.9).kept == 100
