"""`robust=true`: the defaults that it implies, its batches, its validation split and its effect."""

import keras
import numpy as np
import pytest

import biozoo
from biozoo import BiozooError
from biozoo.corruptions.degradations import FAMILIES
from biozoo.data import Split
from biozoo.training import batches, robust
from biozoo.training.plan import apply_settings
from biozoo.zoo import catalog
from biozoo.zoo.config import Recipe
from biozoo.zoo.robust import FINE_TUNING_DEFAULTS
from biozoo.zoo.spec import resolve_model

GREY = Split(np.full((64, 24, 24, 3), 128, np.uint8), np.arange(64) % 2)


def get_epoch_images(recipe, seed=0, epoch=1):
    return np.concatenate([images for images, _ in batches.iterate_batches(GREY, recipe, seed, epoch)]).reshape(
        -1, 24, 24, 3
    )


def test_photo_robust_is_photo_small_with_the_switch():
    expected = catalog.find_config("photo_small").override(robust=True)
    actual = catalog.find_config("photo_robust")
    assert (actual.recipe, actual.architecture) == (expected.recipe, expected.architecture)
    assert actual.recipe.fine_tune == 1 and actual.recipe.augments


def test_explicit_settings_override_the_implied_defaults():
    recipe = (
        catalog.find_config("photo_small").override(robust=True, epochs=3, flip=False, skip_degradations="blur").recipe
    )
    assert (recipe.epochs, recipe.min_steps, recipe.flip, recipe.skip_degradations) == (3, 0, False, ["blur"])
    assert recipe.learning_rate == FINE_TUNING_DEFAULTS["learning_rate"]
    with pytest.raises(BiozooError, match=r"skip_degradations.*did you mean blur"):
        catalog.find_config("photo_robust").override(skip_degradations=["blurr"])


def test_a_network_that_trains_from_scratch_keeps_its_recipe():
    config = catalog.find_config("tiny_cnn")
    assert config.override(robust=True).recipe == config.recipe.model_copy(update={"robust": True})


def test_batches_are_degraded_by_seed_and_epoch_and_the_data_is_unchanged():
    recipe = Recipe(robust=True)
    images = get_epoch_images(recipe)
    assert 0.3 < (images != 128).any((1, 2, 3)).mean() < 0.9
    np.testing.assert_array_equal(images, get_epoch_images(recipe))
    assert (images != get_epoch_images(recipe, seed=1)).any() and (images != get_epoch_images(recipe, epoch=2)).any()
    assert (GREY.images[:] == 128).all()
    assert (get_epoch_images(Recipe(robust=True, skip_degradations=list(FAMILIES))) == 128).all()


def test_zoom_crops_inside_the_image():
    ramps = np.tile(np.arange(0, 250, 5, dtype=np.uint8)[:, None], (200, 30, 1, 1))  # 245 across each row
    rows = batches.transform_geometry(ramps, Recipe(zoom=0.4), np.random.default_rng(0))[:, 15, :, 0].astype(int)
    widths = (rows[:, -1] - rows[:, 0]) / 245
    assert 0.59 < widths.min() < 0.62 and widths.max() > 0.98
    assert np.diff(rows).min() > 0  # a replicated edge would repeat a value
    assert rows[widths < 0.7, 0].min() < 10 and rows[widths < 0.7, -1].max() > 235


def test_validation_has_a_clean_and_a_degraded_copy_of_each_image():
    assert robust.extend_validation_split(GREY, Recipe()) is GREY
    extended = robust.extend_validation_split(GREY, Recipe(robust=True))
    assert extended.labels.tolist() == GREY.labels.tolist() * 2
    assert (extended.images[:64] == 128).all() and (extended.images[64:] != 128).any()


def test_a_slow_batch_norm_momentum_is_limited():
    layers = [keras.layers.BatchNormalization(momentum=momentum) for momentum in (0.999, 0.8)]
    robust.limit_batch_norm_momentum(keras.Sequential([keras.Input((3,)), *layers]))
    assert [layer.momentum for layer in layers] == [0.9, 0.8]


def test_robust_training_withstands_a_change_of_light_that_plain_training_does_not():
    """Brightness predicts the class in training, and so do faint stripes. Only the stripes do at test time."""
    labels = np.arange(256) % 2
    stripes = np.indices((16, 16))[labels] // 4 % 2 * 30 + np.random.default_rng(0).integers(8, size=(256, 16, 16))
    train, test = ((stripes + 80 + 50 * bright[:, None, None]).astype(np.uint8) for bright in (labels, 1 - labels))
    data = {"train": (train[:192], labels[:192]), "val": (train[192:], labels[192:])}
    accuracies = {}
    for is_robust in (False, True):
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Rescaling(1 / 64, -2), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
        model = keras.Sequential([keras.Input((16, 16, 1)), *layers])
        model = biozoo.train(model, data, robust=is_robust, epochs=15, learning_rate=0.01, monitor="val_loss")
        accuracies[is_robust] = np.mean(np.argmax(model(test[..., None].astype("float32")), axis=1) == labels)
    assert accuracies[False] < 0.3 and accuracies[True] > 0.9


def test_a_config_keeps_its_own_settings_under_the_switch():
    recipe = catalog.find_config("photo_small").override(learning_rate=2e-4).override(robust=True).recipe
    assert (recipe.learning_rate, recipe.epochs) == (2e-4, FINE_TUNING_DEFAULTS["epochs"])
    assert catalog.find_config("photo_small").override(robust="no").recipe == catalog.find_config("photo_small").recipe


@pytest.mark.parametrize("has_batch_norm", [False, True])
def test_the_implied_rate_is_lower_without_batch_norm(has_batch_norm, tmp_path):
    norm = keras.layers.BatchNormalization() if has_batch_norm else keras.layers.LayerNormalization()
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), norm, keras.layers.Dense(2, "softmax")]
    keras.Sequential([keras.Input((8, 8, 1)), *layers]).save(tmp_path / "model.keras")
    spec = resolve_model(tmp_path / "model.keras", pretrained=True)
    expected = FINE_TUNING_DEFAULTS["learning_rate"] if has_batch_norm else robust.RATE_WITHOUT_BATCH_NORM
    assert apply_settings(spec, {"robust": True}).config.recipe.learning_rate == expected
    assert apply_settings(spec, {"robust": True, "learning_rate": 5e-4}).config.recipe.learning_rate == 5e-4
