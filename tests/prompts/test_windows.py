from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from systemone.prompts.windows import split_windows, truncate

TEXTS = st.lists(st.sampled_from(["word ", "a", "東京" * 9, " " * 70, "\n", "x" * 90]), max_size=60)
COUNTERS = st.sampled_from([lambda it: len(it.encode()), lambda it: len(it.split())])


@given(TEXTS.map("".join), COUNTERS, st.integers(16, 60))
def test_windows_fit_overlap_and_cover_the_text(text, count, max_tokens):
    spans = list(split_windows(text, count, max_tokens))
    assert (spans[0][0], spans[-1][1]) == (0, len(text))
    assert all(count(text[start:end]) <= max_tokens for start, end in spans)
    assert all(one[0] < other[0] <= one[1] < other[1] for one, other in pairwise(spans))


def test_a_text_that_just_fits_is_one_window():
    text = "elevenchars " * 100
    assert list(split_windows(text, lambda it: len(it.split()), 100)) == [(0, len(text))]


def test_windows_are_cut_between_words_and_repeat_a_fifth():
    text = " ".join(f"w{n:03}" for n in range(900))
    windows = [text[slice(*span)].split() for span in split_windows(text, len, 500)]
    assert {len(word) for window in windows for word in window} == {4}
    assert all(18 <= len({*one} & {*other}) <= 22 for one, other in pairwise(windows))


def test_a_cut_keeps_exactly_the_tokens_asked_for():
    assert len(truncate("a bb cccc " * 500, lambda it: len(it.split()), 77).split()) == 77
