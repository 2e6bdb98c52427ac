import io
import json

import keras
import matplotlib
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import biozoo
from biozoo import kernels, plot
from biozoo.errors import BiozooError
from biozoo.layers import LCL, OOCS, SimpleCell
from biozoo.runs.migrations import FORMAT
from biozoo.zoo.metadata import ModelMetadata

pytestmark = pytest.mark.filterwarnings("error::UserWarning:matplotlib", "error::UserWarning:biozoo")
IMAGES = np.random.default_rng(0).integers(0, 256, (12, 12, 10, 1), "uint8")


def render_images(figure):
    """Return the arrays of the figure's images, after rendering it."""
    figure.savefig(io.BytesIO(), dpi=30)
    assert figure.canvas.manager is None  # pyplot does not hold it
    return [np.ma.getdata(image.get_array()) for axes in figure.axes for image in axes.images]


def list_texts(figure):
    return [text.get_text() for text in figure.findobj(matplotlib.text.Text)]


def save_dataset(tmp_path, images, labels):
    np.savez(tmp_path / "data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    return tmp_path / "data.npz"


def test_kernels_of_every_kind_do_not_change_rcparams():
    before = dict(matplotlib.rcParams.copy())
    tiles = render_images(plot.kernels())
    np.testing.assert_array_equal(tiles[:6], [kernels.oocs(), -kernels.oocs(), *kernels.simple_cell()])
    corners = [tiles[-1][row : row + 8 : 4, column : column + 8 : 4] for row in (0, 9) for column in (0, 9)]
    np.testing.assert_array_equal(np.stack(corners, axis=-1), kernels.angle()[-1])
    assert dict(matplotlib.rcParams.copy()) == before


def test_kernels_of_a_model():
    model = keras.Sequential([keras.Input((12, 10, 1)), SimpleCell(7, precise=True)])
    np.testing.assert_allclose(render_images(plot.kernels(model)), kernels.simple_cell(7, True), rtol=1e-6)


def test_maps_are_the_layers_outputs_in_a_nested_model_too():
    inner = keras.Sequential([keras.Input((12, 10, 1)), OOCS(name="$retina_$")])
    model = keras.Sequential(
        [keras.Input((12, 10, 1)), inner, keras.layers.ReLU(name="rectified"), keras.layers.Flatten()]
    )
    image, contrast, rectified = render_images(plot.maps(model, IMAGES[0]))
    expected = ndimage.correlate(IMAGES[0, ..., 0].astype(float), kernels.oocs(), mode="constant")
    np.testing.assert_array_equal(image, IMAGES[0, ..., 0])
    np.testing.assert_allclose([contrast, rectified], [expected, np.maximum(expected, 0)], atol=1e-3)
    np.testing.assert_array_equal(render_images(plot.maps(model, IMAGES[0], "r*"))[1:], [rectified])
    assert "call" not in vars(inner.layers[0])
    with pytest.raises(BiozooError, match="did you mean rectified"):
        plot.maps(model, IMAGES[0], "rectifeid")


def test_title_marks_an_untrained_model():
    labels = list_texts(plot.maps("tiny-lateral-net"))
    assert "tiny_lateral_net, untrained: feature maps" in labels
    assert [text for text in labels if text in ("scale", "conv", "pool", "lcl")] == ["conv", "pool", "lcl"]


def test_corruptions_of_a_file_keep_its_aspect(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 80, 3), "uint8")).save(tmp_path / "a.png")
    figure = plot.corruptions(tmp_path / "a.png", "mnist-c/frost,inverse", size=40, seed=3)
    clean, inverse, *frost = render_images(figure)
    assert clean.shape == (30, 40, 3)
    np.testing.assert_array_equal(inverse, 255 - clean)
    np.testing.assert_array_equal(frost, [biozoo.corrupt(clean[None], "frost", level, 3)[0] for level in range(1, 6)])
    assert any("approximation" in text for text in list_texts(figure))


def test_the_lcl_panels_count_the_selected_connections(tmp_path):
    lines, layer = SimpleCell(), LCL(cells=3, distance=1, noise=0.2, seed=0)
    model = keras.Sequential([keras.Input((12, 10, 1)), lines, layer])
    before = model.get_weights()
    figure = plot.lcl(model, save_dataset(tmp_path, IMAGES, np.arange(12) % 2), group=False)
    kernel, active, usage = render_images(figure)

    maps = lines(IMAGES.astype("float32"))
    targets, sources, _ = map(np.asarray, layer.select_connections(maps))
    expected = np.zeros((12, 12))
    for image, target, source in np.ndindex(12, 4, 4):
        expected[4 * targets[image, target, source] + target, 4 * sources[image, source] + source] += 1 / 12
    np.testing.assert_allclose(kernel, np.mean(layer.kernel.numpy(), axis=(0, 1)), rtol=1e-6)
    np.testing.assert_allclose(active, expected)
    np.testing.assert_allclose(usage, [(sources == cell).mean(axis=0) for cell in range(3)])
    changed = dict(figure.axes[3].lines[1].get_xydata())
    assert changed[0.2] == np.mean(np.asarray(layer.select_connections(maps, 0.2).sources) != sources)
    assert changed[0.001] < changed[1.0]
    for old, new in zip(before, model.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)


def build_argmax_classifier(classes, names=None):
    """Return a classifier of images (1, classes, 1) that predicts the brightest column."""
    model = keras.Sequential([keras.Input((1, classes, 1)), keras.layers.Flatten(), keras.layers.Softmax()])
    model.metadata = ModelMetadata(class_names=names)
    return model


def create_one_hot_images(columns, classes):
    return 255 * np.eye(classes, dtype="uint8")[columns][:, None, :, None]


def test_confusion_matches_classes_by_name(tmp_path):
    names = ("$5 ^$", "zebra", "ant")
    data = save_dataset(
        tmp_path, create_one_hot_images([0, 0, 0, 2, 1], 3), np.array([names[0], names[0], "ant", "ant", names[0]])
    )
    figure = plot.confusion(build_argmax_classifier(3, names), data, group=False)
    np.testing.assert_allclose(render_images(figure)[0], [[2 / 3, 1 / 3, 0], [0, 0, 0], [1 / 2, 0, 1 / 2]])
    assert tuple(label.get_text() for label in figure.axes[0].get_yticklabels()) == names
    assert "60.0% of 5 test images" in figure.axes[0].get_title("left")


def test_confusion_of_many_classes_keeps_the_most_confused_ones_legible(tmp_path):
    predictions = np.r_[np.arange(149), 148]
    figure = plot.confusion(
        build_argmax_classifier(150),
        save_dataset(tmp_path, create_one_hot_images(predictions, 150), np.arange(150)),
        group=False,
    )
    assert render_images(figure)[0][-1, -2] == 1
    labels = figure.axes[0].get_yticklabels()
    assert (len(labels), labels[-1].get_text()) == (120, "149")
    row_height = 72 * figure.get_figheight() * figure.axes[0].get_position().height / len(labels)  # in points
    assert 7 <= labels[0].get_fontsize() < row_height


def test_curves_mark_where_a_run_diverged(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format": FORMAT}))
    (tmp_path / "history.csv").write_text(
        "epoch,loss,accuracy,val_loss,val_accuracy\n1,0.5,0.8,0.6,0.7\n2,inf,0.1,,0.1\n"
    )
    figure = plot.curves(tmp_path)
    render_images(figure)
    assert [axes.lines[0].get_ydata()[0] for axes in figure.axes] == [0.5, 0.6, 0.8, 0.7]
    assert [list(line.get_xdata()) for line in figure.axes[0].lines if line.get_marker() == "x"] == [[2]]
    (tmp_path / "history.csv").write_text("something,else\n")
    with pytest.raises(BiozooError, match=r"history\.csv: damaged"):
        plot.curves(tmp_path)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.kernels("tiny_cnn"), "has no fixed kernels"),
        (lambda: plot.lcl("tiny_cnn"), "has no LCL"),
        (lambda: plot.lcl("tiny_lateral_net", layer="lcl3"), "did you mean lcl"),
        (lambda: plot.maps("tiny_cn"), "did you mean tiny_cnn"),
        (lambda: plot.maps("runs/none"), "no such file"),
        (lambda: plot.maps(build_argmax_classifier(3), IMAGES[0]), "none of its layers outputs feature maps"),
        (lambda: plot.corruptions(IMAGES), "image must be"),
        (lambda: plot.corruptions(IMAGES[0] / 255), "not float64"),
        (lambda: plot.corruptions(IMAGES[0], size=10_000), "size must be"),
        (lambda: plot.corruptions(IMAGES[0]), "is 12×10 at size 128"),
        (lambda: plot.confusion("tiny_cnn"), "untrained"),
        (lambda: plot.confusion("tiny_cnn", corruption="all"), "unknown corruption"),
        (lambda: plot.confusion("tiny_cnn", severity=2), "needs a corruption"),
    ],
)
def test_rejects_invalid_arguments(draw, message):
    with pytest.raises(BiozooError, match=message):
        draw()
