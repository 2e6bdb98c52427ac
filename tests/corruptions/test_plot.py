import numpy as np

from biozoo import plot
from biozoo.corruptions import as_scored, degrade, list_corruptions
from biozoo.corruptions.degradations import FAMILIES
from biozoo.plot.degradations import degradations


def get_texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_a_photograph_is_drawn_under_imagenet_c_as_it_is_scored(photo):
    images = photo(40, 50)
    figure = plot.corruptions(images[0], seed=2)
    names = list_corruptions("imagenet-c")
    assert [text for text in get_texts(figure) if "/" in text] == names
    expected = [as_scored(images, name, severity, 2)[0] for name in names for severity in range(1, 6)]
    np.testing.assert_array_equal([image.get_array() for image in figure.axes[0].images[1:]], expected)
    assert sum("approximation" in text for text in get_texts(figure)) == 1
    assert not any("framed" in text for text in get_texts(figure))


def test_a_small_grey_image_is_drawn_under_mnist_c(photo):
    drawn = get_texts(plot.corruptions(photo(28, 28)[0, ..., 0]))
    assert set(list_corruptions("standard")) < set(drawn)
    assert any("framed" in text for text in drawn)


def test_the_degradations_plot_shows_training_samples_and_each_family(photo):
    images = photo(40, 50)
    figure = degradations(images[0], skip="blur", seed=2)
    assert [text for text in get_texts(figure) if text in FAMILIES] == [name for name in FAMILIES if name != "blur"]
    drawn = [image.get_array() for image in figure.axes[0].images[1:19]]
    np.testing.assert_array_equal(drawn, degrade(images.repeat(18, axis=0), 2, "blur"))
