from tests.compatibility.surface import released, surface


def test_nothing_that_was_released_is_gone():
    assert sorted(released() - surface()) == []
