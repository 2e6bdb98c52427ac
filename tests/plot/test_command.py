import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import biozoo
from biozoo.cli import main


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A directory with data, an image and a finished run."""
    directory = tmp_path_factory.mktemp("workspace")
    images = np.random.default_rng(0).integers(0, 256, (40, 16, 16), "uint8")
    np.savez(directory / "data.npz", x_train=images, y_train=np.arange(40) % 2)
    Image.fromarray(images[0]).save(directory / "image.png")
    Image.fromarray(np.tile(images[0], (3, 4))).save(directory / "photo.png")
    biozoo.train(
        "tiny_lateral_net_v2", directory / "data.npz", directory / "$run^$", epochs=1, filters=2, cells=2, dense=4
    )
    return directory


@pytest.mark.parametrize(
    "arguments",
    [
        "kernels",
        "retina photo.png --corruptions imagenet-c/contrast --severity 4 --size 32 --clean data.npz",
        "maps $run^$ image.png --layers conv,lcl",
        "lcl $run^$ --data data.npz",
        "corruptions image.png --corruptions fog --seed 1",
        "degradations photo.png --skip blur --size 32",
        "explain $run^$ image.png --class 1",
        "curves $run^$",
        "confusion $run^$ --data data.npz --corruption fog --severity 2",
    ],
)
def test_each_kind_writes_an_image(arguments, workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(workspace)
    assert main(["plot", *arguments.split(), "--out", str(tmp_path / "new" / "a.png")]) == 0
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["a.png"]
    assert np.ptp(Image.open(tmp_path / "new" / "a.png").convert("L")) > 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("kernels --out existing.png", "existing.png: exists"),
        ("kernels --out a.txt", "must end in"),
        ("corruptions existing.png --out a.png", "existing.png: not a JPEG"),
        ("corruptions --corruptions fgo --out a.png", "did you mean fog"),
        ("curves nowhere --out a.png", "no such file"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "existing.png").write_text("existing")
    assert main(["plot", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.read_text() for path in tmp_path.iterdir()] == ["existing"]


def test_help_imports_no_large_library():
    command = [sys.executable, "-X", "importtime", "-m", "biozoo", "plot", "maps", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--layers" in result.stdout
    assert not {"numpy", "matplotlib", "keras"} & set(result.stderr.split())
