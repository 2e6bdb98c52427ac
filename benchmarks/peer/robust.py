"""What a user would write without biozoo's trainer: MobileNetV3 fine-tuned in PyTorch on the same degradations.

    python robust.py train DIRECTORY WEIGHTS.pt
    python robust.py score DIRECTORY WEIGHTS.pt

DIRECTORY holds train/ and test/, and the repository is on PYTHONPATH. Images are decoded once, a worker augments them
while the main process trains with channels last, and nothing is validated.
"""

import sys

import cv2
import numpy as np
import timm
import torch
from PIL import Image
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils.class_weight import compute_class_weight
from torch.utils.data import DataLoader, Dataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from biozoo.corruptions import as_scored, degrade, list_corruptions

MODEL, SIDE, BATCH_SIZE, EPOCHS, LEARNING_RATE = "mobilenetv3_large_100.ra_in1k", 224, 32, 6, 1e-3


class DegradedImages(Dataset):
    """Training images with a random crop, a random flip and random degradations."""

    def __init__(self, images, labels):
        self.images, self.labels = images, labels
        self.transform = v2.Compose([v2.RandomResizedCrop(SIDE, scale=(0.5, 1)), v2.RandomHorizontalFlip()])

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        image = np.asarray(self.transform(self.images[index]))
        return degrade(image[None], int(torch.randint(2**31, ())))[0], self.labels[index]


def load_split(directory):
    """Return the images of the class directories in `directory`, resized to `SIDE`, and their labels."""
    dataset = ImageFolder(directory, lambda image: image.resize((SIDE, SIDE), Image.Resampling.BICUBIC))
    return [image for image, _ in dataset], np.array(dataset.targets)


def compute_logits(model, images):
    """Run `model` on a uint8 tensor (N, H, W, 3)."""
    mean, std = (255 * torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    return model(((images.float() - mean) / std).permute(0, 3, 1, 2))


def train_model(directory, weights_path):
    """Fine-tune all layers with AdamW in one cycle, and save the weights."""
    torch.manual_seed(0)
    images, labels = load_split(f"{directory}/train")
    classes = np.unique(labels)
    model = timm.create_model(MODEL, pretrained=True, num_classes=len(classes)).to(memory_format=torch.channels_last)
    dataset = DegradedImages(images, labels)
    loader = DataLoader(dataset, BATCH_SIZE, shuffle=True, drop_last=True, num_workers=1, persistent_workers=True)
    class_weights = torch.tensor(compute_class_weight("balanced", classes=classes, y=labels), dtype=torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=EPOCHS * len(loader))
    for _ in range(EPOCHS):
        for batch, targets in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(compute_logits(model, batch), targets, class_weights).backward()
            optimizer.step()
            schedule.step()
    torch.save(model.state_dict(), weights_path)


@torch.inference_mode()
def score_model(directory, weights_path):
    """Print the mean balanced accuracy under ImageNet-C's 15 corruptions, with the severities in rotation."""
    images, labels = load_split(f"{directory}/test")
    model = timm.create_model(MODEL, num_classes=len(set(labels))).eval().to(memory_format=torch.channels_last)
    model.load_state_dict(torch.load(weights_path))
    scores = []
    for offset, name in enumerate(list_corruptions("imagenet-c")):
        rows = [as_scored(np.asarray(x)[None], name, 1 + (i + offset) % 5, i) for i, x in enumerate(images)]
        logits = torch.cat([compute_logits(model, batch) for batch in torch.tensor(np.concatenate(rows)).split(16)])
        scores.append(balanced_accuracy_score(labels, logits.argmax(1)))
    print(np.mean(scores))


if __name__ == "__main__":
    cv2.setNumThreads(0)  # OpenCV's thread pool would compete with PyTorch's, and does not survive a fork
    {"train": train_model, "score": score_model}[sys.argv[1]](*sys.argv[2:])
