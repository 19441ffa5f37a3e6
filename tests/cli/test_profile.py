import feedline as fl

SLOW = "ds = fl.range(40).map_python(lambda x: time.sleep(0.003) or x).batch(2)"


def test_the_slow_stage_is_named(on_script):
    result = on_script("profile", SLOW, "--seconds", 0.2)
    assert result.status == 0 and "advice: map_python() (train.py:2)" in result.out


def test_a_setting_comes_first(on_script):
    assert "Remove prefetch(0)" in on_script("profile", SLOW + ".prefetch(0)", "--seconds", 0.1).out


def test_a_slow_consumer(on_script):
    out = on_script("profile", "ds = fl.range(99).repeat().batch(4)", "--seconds", 0.3, "--step", 100).out
    assert "The pipeline waits for the consumer" in out and "keeps up" in out


def test_an_empty_dataset(on_script):
    assert on_script("profile", "ds = fl.range(0)").status == 1


def test_stats_add_and_subtract():
    with fl.range(10).iterator() as elements:
        next(elements)
        early = elements.stats()
        list(elements)
        late = elements.stats()
    assert ((late - early).elements, (late + early).elements) == (9, 11)
    assert (late - early).seconds == late.seconds - early.seconds
    assert "_pipeline" not in dict(late)
