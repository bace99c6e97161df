"""The models that the benchmarks time: published architectures with random weights, so nothing is downloaded."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers as hf


@dataclass
class Case:
    make: Callable[[], torch.nn.Module]
    shape: tuple[int, ...]
    # "f32", "f16", "int8" for dynamic quantisation, or "4-bit" for weights in blocks.
    form: str = "f32"
    takes_tokens: bool = False


def minilm() -> torch.nn.Module:
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
    return hf.BertModel(hf.BertConfig(**sizes))


def llama() -> torch.nn.Module:
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    return hf.LlamaModel(hf.LlamaConfig(num_hidden_layers=8, use_cache=False, **sizes))


def whisper() -> torch.nn.Module:
    config = hf.WhisperConfig(d_model=384, encoder_layers=4, encoder_attention_heads=6, encoder_ffn_dim=1536)
    return hf.WhisperModel(config).encoder


def resnet18() -> torch.nn.Module:
    return hf.ResNetModel(hf.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]))


def resnet50() -> torch.nn.Module:
    return hf.ResNetModel(hf.ResNetConfig())


def dinov2() -> torch.nn.Module:
    return hf.Dinov2Model(hf.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=224))


def perceptron() -> torch.nn.Module:
    layers = [torch.nn.Linear(32, 128), torch.nn.LayerNorm(128), torch.nn.GELU(), torch.nn.Linear(128, 4)]
    return torch.nn.Sequential(*layers, torch.nn.Softmax(-1))


IMAGE = (1, 3, 224, 224)

CASES = {
    "MiniLM 1x16": Case(minilm, (1, 16), takes_tokens=True),
    "MiniLM 1x128": Case(minilm, (1, 128), takes_tokens=True),
    "MiniLM 32x128": Case(minilm, (32, 128), takes_tokens=True),
    "MiniLM int8 1x128": Case(minilm, (1, 128), "int8", takes_tokens=True),
    "MiniLM f16 1x77": Case(minilm, (1, 77), "f16", takes_tokens=True),
    "Llama 1 token": Case(llama, (1, 1), takes_tokens=True),
    "Llama 64 tokens": Case(llama, (1, 64), takes_tokens=True),
    "Llama 4-bit 1 token": Case(llama, (1, 1), "4-bit", takes_tokens=True),
    "Llama 4-bit 64 tokens": Case(llama, (1, 64), "4-bit", takes_tokens=True),
    "GPT-2 1x37": Case(lambda: hf.GPT2Model(hf.GPT2Config(n_layer=6, use_cache=False)), (1, 37), takes_tokens=True),
    "T5 encoder 3x51": Case(
        lambda: hf.T5EncoderModel(hf.T5Config(attn_implementation="eager")), (3, 51), takes_tokens=True
    ),
    "Whisper-tiny encoder": Case(whisper, (1, 80, 3000)),
    "wav2vec2 2 s": Case(lambda: hf.Wav2Vec2Model(hf.Wav2Vec2Config(num_hidden_layers=4)), (1, 32000)),
    "DINOv2-S": Case(dinov2, IMAGE),
    "Swin-T": Case(lambda: hf.SwinModel(hf.SwinConfig(attn_implementation="eager")), IMAGE),
    "ResNet-18": Case(resnet18, IMAGE),
    "ResNet-50": Case(resnet50, IMAGE),
    "ResNet-50 16 images": Case(resnet50, (16, 3, 224, 224)),
    "ConvNeXt-T": Case(lambda: hf.ConvNextModel(hf.ConvNextConfig()), IMAGE),
    "MobileNetV2 250x190": Case(
        lambda: hf.MobileNetV2Model(hf.MobileNetV2Config(initializer_range=0.1)), (1, 3, 250, 190)
    ),
    "LSTM 100 steps": Case(lambda: torch.nn.LSTM(64, 128, 2), (100, 1, 64)),
    "Perceptron 1 row": Case(perceptron, (1, 32)),
    "Perceptron 1024 rows": Case(perceptron, (1024, 32)),
}


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.model(x)
        return y if isinstance(y, torch.Tensor) else y[0]


def build(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    torch.manual_seed(0)
    case = CASES[name]
    model = FirstOutput(case.make()).eval().to(torch.float16 if case.form == "f16" else torch.float32)
    return model, torch.randint(30000, case.shape) if case.takes_tokens else torch.randn(case.shape)


def export(name: str, folder: Path) -> None:
    """Writes model.onnx, and last of all inputs.npz."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    (model, x), path = build(name), folder / "model.onnx"
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(model, (x,), path, input_names=["x"], output_names=["y"], external_data=False, verbose=False)
    if CASES[name].form in ("int8", "4-bit"):
        quantise(path, CASES[name].form)
    np.savez(folder / "inputs.npz", x=x.numpy())


def quantise(path: Path, form: str) -> None:
    import onnx
    from onnxruntime.quantization import matmul_nbits_quantizer, quantize_dynamic

    model = onnx.load(path)
    del model.graph.value_info[:]
    if form == "int8":
        quantize_dynamic(model, path, per_channel=True)
    else:
        quantiser = matmul_nbits_quantizer.MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
        quantiser.process()
        onnx.save(quantiser.model.model, path)
