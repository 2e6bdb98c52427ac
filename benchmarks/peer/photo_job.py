"""What a user would write without biozoo: a frozen timm network, a linear head, and the 15 corruptions.

    python photo_job.py DIRECTORY MODEL SIDE REPORT.html

DIRECTORY holds train/, val/ and test/. Features are computed once, with channels last, and workers decode and corrupt.
"""

import io
import sys

import numpy as np
import timm
import torch
from imagecorruptions import corrupt, get_corruption_names
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import StandardScaler
from torch.utils.data import DataLoader, Dataset
from torchvision.datasets import ImageFolder

WORKERS, BATCH = 2, 16


class Corrupted(Dataset):
    """Each image under each corruption at one severity, with the release's JPEG step."""

    def __init__(self, images, names):
        self.images, self.names = images, names

    def __len__(self):
        return len(self.images) * len(self.names)

    def __getitem__(self, index):
        number, row = divmod(index, len(self.images))
        pixels = corrupt(self.images[row], corruption_name=self.names[number], severity=1 + (row + number) % 5)
        file = io.BytesIO()
        Image.fromarray(np.uint8(pixels)).save(file, "JPEG", quality=85)
        return np.array(Image.open(file)), 0


@torch.inference_mode()
def extract_features(model, dataset, decoded_images=None):
    mean, std = (255 * torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    outputs = []
    for images, _ in DataLoader(dataset, BATCH, num_workers=WORKERS):
        outputs.append(model(((images.float() - mean) / std).permute(0, 3, 1, 2)).numpy())
        if decoded_images is not None:
            decoded_images.extend(images.numpy().copy())
    return np.concatenate(outputs)


def main(directory, name, side, report):
    def resize_image(image):
        return np.array(image.resize((side, side), Image.Resampling.BICUBIC))

    model = timm.create_model(name, pretrained=True, num_classes=0).eval().to(memory_format=torch.channels_last)
    train, val, test = (ImageFolder(f"{directory}/{split}", resize_image) for split in ("train", "val", "test"))
    scaler, images = StandardScaler(), []
    x_train, x_val = (
        scaler.fit_transform(extract_features(model, train)),
        scaler.transform(extract_features(model, val)),
    )
    heads = [LogisticRegression(alpha=alpha, class_weight="balanced", max_iter=500) for alpha in (1000, 100, 10, 1)]
    head = max(
        heads, key=lambda head: balanced_accuracy_score(val.targets, head.fit(x_train, train.targets).predict(x_val))
    )

    names, clean = get_corruption_names(), extract_features(model, test, images)
    sets = [clean, *np.split(extract_features(model, Corrupted(images, names)), len(names))]
    scores = [balanced_accuracy_score(test.targets, head.predict(scaler.transform(x))) for x in sets]
    rows = "".join(f"<tr><td>{n}<td>{score:.1%}" for n, score in zip(["clean", *names], scores, strict=True))
    with open(report, "w") as file:  # noqa: PTH123
        file.write(f"<table>{rows}</table>")
    print(f"balanced accuracy: clean {scores[0]:.1%}, corrupted {np.mean(scores[1:]):.1%}", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4])
