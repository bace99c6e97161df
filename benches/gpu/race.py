"""Times Tenon's GPU target beside eager PyTorch in f32, and fails if their answers differ.

The models have published architectures and random weights. Both sides go from host inputs to host outputs.
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers as hf

TOLERANCE = 1e-4
SECONDS = 1.0

Case = tuple[torch.nn.Module, torch.Tensor]


def minilm(batch: int, length: int) -> Case:
    config = hf.BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
    return hf.BertModel(config), torch.randint(30000, (batch, length))


def resnet(batch: int, **sizes: object) -> Case:
    return hf.ResNetModel(hf.ResNetConfig(**sizes)), torch.randn(batch, 3, 224, 224)


def dinov2() -> Case:
    config = hf.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=224)
    return hf.Dinov2Model(config), torch.randn(1, 3, 224, 224)


def whisper() -> Case:
    config = hf.WhisperConfig(d_model=384, encoder_layers=4, encoder_attention_heads=6, encoder_ffn_dim=1536)
    return hf.WhisperModel(config).encoder, torch.randn(1, 80, 3000)


def llama() -> Case:
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    config = hf.LlamaConfig(hidden_size=576, intermediate_size=1536, num_hidden_layers=8, use_cache=False, **heads)
    return hf.LlamaModel(config), torch.randint(30000, (1, 64))


CASES: dict[str, Callable[[], Case]] = {
    "MiniLM 1x16": lambda: minilm(1, 16),
    "MiniLM 1x128": lambda: minilm(1, 128),
    "MiniLM 32x128": lambda: minilm(32, 128),
    "ResNet-18": lambda: resnet(1, layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]),
    "ResNet-50": lambda: resnet(1),
    "ResNet-50, 16 images": lambda: resnet(16),
    "ConvNeXt-T": lambda: (hf.ConvNextModel(hf.ConvNextConfig()), torch.randn(1, 3, 224, 224)),
    "DINOv2-S": dinov2,
    "Whisper-tiny encoder": whisper,
    "Llama, 8 layers, 64 tokens": llama,
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[0]


def build(name: str) -> Case:
    torch.manual_seed(0)
    model, x = CASES[name]()
    return FirstOutput(model).eval(), x


def export(name: str, folder: Path) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    model, x = build(name)
    folder.mkdir()
    torch.onnx.export(model, (x,), folder / "model.onnx", input_names=["x"], output_names=["y"], verbose=False)
    np.savez(folder / "inputs.npz", x=x.numpy())


def in_pytorch(name: str, device: str) -> tuple[float, np.ndarray]:
    """The median milliseconds, and the output."""
    model, x = build(name)
    model.to(device)
    times: list[float] = []
    with torch.inference_mode():
        # The first runs choose algorithms.
        while len(times) < 6 or sum(times[3:]) < SECONDS:
            start = time.perf_counter()
            y = model(x.to(device)).cpu()
            times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[3:]), y.numpy()


def in_tenon(tenon: str, folder: Path) -> tuple[float, np.ndarray]:
    common = [str(folder / "model.onnx"), "--inputs", str(folder / "inputs.npz"), "--target", "gpu"]
    subprocess.check_call([tenon, "run", *common, "--output", str(folder / "outputs.npz")])
    report = subprocess.check_output([tenon, "bench", *common, "--json", "--seconds", str(SECONDS)])
    return json.loads(report)["median_ms"], np.load(folder / "outputs.npz")["y"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="runs only the cases whose names have this text")
    parser.add_argument("--tenon", default="target/release/tenon")
    parser.add_argument("--device", default="cuda", help="where PyTorch runs")
    arguments = parser.parse_args()

    # By default, PyTorch rounds the factors of a convolution to 10 bits.
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    errors = []
    with tempfile.TemporaryDirectory() as root:
        folders = {name: Path(root, name) for name in CASES if arguments.pattern in name}
        with multiprocessing.get_context("spawn").Pool() as pool:
            pool.starmap(export, folders.items())
        print("| Model | PyTorch, ms | Tenon, ms | Ratio | Relative error |\n|---|---|---|---|---|")
        for name, folder in folders.items():
            (theirs, expected), (ours, found) = in_pytorch(name, arguments.device), in_tenon(arguments.tenon, folder)
            errors.append(np.linalg.norm(found.astype(float) - expected) / np.linalg.norm(expected.astype(float)))
            print(f"| {name} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.2f} | {errors[-1]:.0e} |", flush=True)
    return int(not errors or not all(error < TOLERANCE for error in errors))


if __name__ == "__main__":
    sys.exit(main())
