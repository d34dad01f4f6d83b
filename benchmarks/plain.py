"""The scripts that a user would write in place of vlmuq. Usage: plain.py JOB ARGUMENT ..."""

import sys
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SHAPES = {"small": (28, 28, 1), "deep": (32, 32, 3)}
LAYOUTS = {"small": (((32,), (64,)), 0.5), "deep": (((32, 32), (64, 64), (128, 128)), 0.4)}


def plain_network(name: str) -> nn.Sequential:
    (side, _, channels), (blocks, rate) = SHAPES[name], LAYOUTS[name]
    layers: list[nn.Module] = []
    for block in blocks:
        for filters in block:
            layers += [nn.Conv2d(channels, filters, 3, padding=1), nn.ReLU()]
            channels = filters
        layers += [nn.MaxPool2d(2), nn.Dropout(rate)]
        side //= 2
    head = nn.Linear(channels * side**2, 128), nn.ReLU(), nn.Dropout(rate), nn.Linear(128, 10)
    return nn.Sequential(*layers, nn.Flatten(), *head)


def train(data: str, ood: str, epochs: str) -> None:
    """MC dropout with validation, scored on the test set and an OOD set. It draws no figure."""
    from sklearn.metrics import roc_auc_score

    arrays, network = np.load(data), plain_network("small")
    images, test, unfamiliar = (
        torch.from_numpy(pixels[:, None]) / 255
        for pixels in (arrays["train_images"], arrays["test_images"], np.load(ood)["test_images"])
    )
    labels, held = torch.from_numpy(arrays["train_labels"]).flatten().long(), len(images) // 10

    @torch.no_grad()
    def predict(inputs: torch.Tensor, passes: int) -> torch.Tensor:
        draws = (torch.cat([network(x) for x in inputs.split(128)]) for _ in range(passes))
        return sum(logits.softmax(1) for logits in draws) / passes

    optimiser = torch.optim.Adam(network.parameters(), lr=5e-4)
    loader = DataLoader(TensorDataset(images[held:], labels[held:]), 128, shuffle=True)
    for _ in range(int(epochs)):
        for batch, targets in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(batch), targets).backward()
            optimiser.step()
        print(nn.functional.nll_loss(predict(images[:held], 4).log(), labels[:held]))
    doubt = -predict(torch.cat([test, unfamiliar]), 10).amax(1)
    print(roc_auc_score(np.arange(len(doubt)) >= len(test), doubt))


@torch.no_grad()
def embed(folder: str, classes: str = "") -> None:
    """The loop of open_clip's README over a folder; with classes, its zero-shot labels too."""
    import open_clip

    model, preprocess = open_clip.create_model_from_pretrained("ViT-B-32-quickgelu", "openai")
    batches = DataLoader([preprocess(Image.open(path)) for path in Path(folder).iterdir()], 32)
    embeddings = torch.cat([model.eval().encode_image(batch) for batch in batches])
    if classes:
        tokens = open_clip.tokenize([f"a photo of a {name}." for name in classes.split(",")])
        print((embeddings @ model.encode_text(tokens, normalize=True).T).argmax(1))


@torch.no_grad()
def embed_twice(folder: str, classes: str) -> None:
    """Then DINOv2, as transformers runs it."""
    from transformers import AutoImageProcessor, AutoModel

    embed(folder, classes)
    name = "facebook/dinov2-small"
    model, preprocess = AutoModel.from_pretrained(name), AutoImageProcessor.from_pretrained(name)
    for paths in batched(Path(folder).iterdir(), 32, strict=False):
        model(**preprocess([*map(Image.open, paths)], return_tensors="pt"))


if __name__ == "__main__":
    {"train": train, "embed": embed, "embed_twice": embed_twice}[sys.argv[1]](*sys.argv[2:])
