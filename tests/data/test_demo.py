from owd_core.demo import CAPTION_ONLY, compose


def test_the_sample_is_repeatable_and_has_a_class_that_only_captions_name(desk):
    for source in compose(desk.files / "a"):
        desk.add(source.role, source.path)
        assert not desk.left_out()
    training, val = desk.split(), desk.ingest("val")
    assert (len(training.samples), len(val.samples)) == (108, 24)
    boxed = {label for sample in training.samples for label in sample.labels}
    assert {category.name for category in training.categories} - boxed == {CAPTION_ONLY}
    assert sum(CAPTION_ONLY in sample.captions[0] for sample in training.samples) > 20
    assert sum(CAPTION_ONLY in sample.labels for sample in val.samples) > 5
    assert any(sample.held_back for sample in training.samples)
    compose(desk.files / "b")
    first, second = ({f.name: f.read_bytes() for f in (desk.files / part).rglob("*.*")} for part in "ab")
    assert first == second
