"""Trains model.onnx, and writes samples.npz: one unseen image of each digit, in order.

Needs torch, onnxscript and scikit-learn. README.md credits the data.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
TRAINING_IMAGES = 1400


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.5),
        nn.Linear(32 * 4 * 4, 10),
    )


def train(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(40):
        for batch in torch.randperm(len(images)).split(50):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()


def export(model: nn.Module, example: torch.Tensor, path: Path) -> None:
    dynamic = ({0: torch.export.Dim("batch")},)
    names = {"input_names": ["images"], "output_names": ["probabilities"]}
    torch.onnx.export(model, (example,), path, dynamic_shapes=dynamic, external_data=False, **names)
    # The exporter records stack traces, with the paths of the machine that it ran on.
    exported = onnx.load(path)
    graph = exported.graph
    parts: list[Any] = [exported, graph, *graph.node, *graph.input, *graph.output, *graph.value_info]
    for part in [*parts, *graph.initializer]:
        del part.metadata_props[:]
    onnx.save(exported, path)


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 16
    labels = torch.tensor(digits.target)
    model = network()
    train(model, images[:TRAINING_IMAGES], labels[:TRAINING_IMAGES])

    classifier = nn.Sequential(model, nn.Softmax(-1)).eval()
    unseen, truth = images[TRAINING_IMAGES:], labels[TRAINING_IMAGES:]
    print(f"{(classifier(unseen).argmax(1) == truth).sum()} of {len(truth)} unseen images are right")
    samples = torch.stack([unseen[truth == digit][0] for digit in range(10)])
    np.savez_compressed(HERE / "samples.npz", images=samples.numpy())
    export(classifier, samples, HERE / "model.onnx")


if __name__ == "__main__":
    main()
