import numpy as np
import pytest

from biozoo.data import load, load_test, streams

tf = pytest.importorskip("tensorflow")
from_slices = tf.data.Dataset.from_tensor_slices


def get_sorted_examples(split):
    return sorted(zip(map(bytes, split.images), split.labels.tolist(), strict=True))


FORMS = {
    "single": lambda x, y: from_slices((x, y)),
    "batched": lambda x, y: from_slices((x, y)).batch(7),
    "batches of one": lambda x, y: from_slices((x, y)).batch(1, drop_remainder=True),
    "shuffled": lambda x, y: from_slices((x, y)).shuffle(60).batch(8),
    "floats and one-hot": lambda x, y: from_slices((x / 255, np.eye(3)[y])),
    "dicts": lambda x, y: from_slices({"image": x, "label": y.astype(str), "id": y}),
}


@pytest.mark.parametrize("is_gray", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_pipeline_gives_the_splits_of_its_arrays(form, is_gray, arrays):
    x, y = arrays[0][..., 0] if is_gray else arrays[0], arrays[1]
    data, expected = load(FORMS[form](x, y)), load((x, y))
    assert (data.name, data.image_shape, data.class_names) == ("tf.data", expected.image_shape, expected.class_names)
    assert get_sorted_examples(data.train) == get_sorted_examples(expected.train) and get_sorted_examples(
        data.test
    ) == get_sorted_examples(expected.test)


def test_shuffling_changes_neither_the_fingerprint_nor_the_test_split(arrays):
    shuffled = from_slices(arrays).shuffle(60)
    data = load(shuffled)
    assert load(shuffled).fingerprint == data.fingerprint
    assert (load_test(shuffled, size=(6, 8), channels=3).test.images == data.test.images).all()


def test_mixed_sizes_are_resized_and_one_dark_image_is_not_rescaled():
    def generate_examples():
        for index in range(20):
            yield np.full((4 + index, 9, 1), index, np.float32), index % 2

    signature = (tf.TensorSpec((None, None, 1)), tf.TensorSpec((), tf.int32))
    data = load(tf.data.Dataset.from_generator(generate_examples, output_signature=signature), max_size=(5, 5))
    assert data.image_shape == (5, 5, 1)
    assert sorted(image.mean() for s in (data.train, data.val, data.test) for image in s.images) == list(range(20))


def test_invalid_pipelines_are_refused_with_the_cause(arrays, get_error_message, monkeypatch):
    assert "is infinite" in get_error_message(load, from_slices(arrays).repeat())
    assert "(image, label)" in get_error_message(load, from_slices(arrays[0]))
    assert "reading failed" in get_error_message(load, from_slices(arrays).map(lambda x, y: (x, y // 0)))
    assert "channels last" in get_error_message(
        load, from_slices((arrays[0].transpose(0, 3, 1, 2), np.eye(3)[arrays[1]]))
    )
    once = zip(*arrays, strict=True)
    exhausted = tf.data.Dataset.from_generator(lambda: once, output_signature=from_slices(arrays).element_spec)
    assert "second pass" in get_error_message(load, exhausted)
    monkeypatch.setattr(streams, "MAX_IMAGES", 100)
    assert "does it repeat?" in get_error_message(load, from_slices(arrays).repeat().filter(lambda x, y: y >= 0))
