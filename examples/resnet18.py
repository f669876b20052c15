"""Classify a photograph with ResNet-18 and timm's ImageNet weights.

python examples/resnet18.py                    # a sample photograph; downloads 47 MB the first time
python examples/resnet18.py cat.jpg --check    # also compares the logits with PyTorch's
python examples/resnet18.py --weights folder   # reads folder/model.safetensors, and downloads nothing
"""

import argparse
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

import eager
from eager import nn, ops

WEIGHTS = "timm/resnet18.a1_in1k"
CLASS_NAMES = "microsoft/resnet-50"  # its config.json names the same classes, which timm's does not
SIDE, CROP = 224, 0.95
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TOLERANCE = 1e-3
TIMM_NAMES = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, has_bias=False)


class Block(nn.Cell):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        shortcut = [convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.SequentialCell(shortcut)

    def construct(self, x: eager.Tensor) -> eager.Tensor:
        y = ops.relu(self.bn1(self.conv1(x)))
        return ops.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class ResNet18(nn.Cell):
    """From images of shape ``(batch, 3, height, width)`` to 1000 logits each. The attributes have timm's names."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(3, 64, 7, stride=2), nn.BatchNorm2d(64)
        self.layer1 = nn.SequentialCell(Block(64, 64), Block(64, 64))
        self.layer2 = nn.SequentialCell(Block(64, 128, stride=2), Block(128, 128))
        self.layer3 = nn.SequentialCell(Block(128, 256, stride=2), Block(256, 256))
        self.layer4 = nn.SequentialCell(Block(256, 512, stride=2), Block(512, 512))
        self.fc = nn.Dense(512, 1000)

    def construct(self, x: eager.Tensor) -> eager.Tensor:
        x = ops.max_pool2d(ops.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        logits: eager.Tensor = self.fc(x.mean((2, 3)))
        return logits


def timm_name(path: str) -> str:
    """timm's name for the Parameter at ``path``."""
    owner, _, name = path.rpartition(".")
    return f"{owner}.{TIMM_NAMES.get(name, name)}"


def load_weights(net: ResNet18, state: Mapping[str, Any]) -> None:
    """Fill ``net`` from a dict of tensors or NumPy arrays with timm's names."""
    names = {path: timm_name(path) for path, _ in net.parameters_and_names()}
    net.load_state_dict({path: state[name] for path, name in names.items() if name in state})


def torch_logits(state: Mapping[str, Any], x: Any, training: bool = False) -> Any:
    """The same network in PyTorch. ``x`` and the values of ``state``, which has timm's names, are torch tensors."""
    from torch.nn import functional

    def normalized(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        weight = state[f"{conv}.weight"]
        x = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        mean, variance = state[f"{norm}.running_mean"], state[f"{norm}.running_var"]
        return functional.batch_norm(x, mean, variance, state[f"{norm}.weight"], state[f"{norm}.bias"], training)

    x = functional.max_pool2d(normalized(x, "conv1", "bn1", 2).relu(), 3, stride=2, padding=1)
    for block in [f"layer{layer}.{i}" for layer in (1, 2, 3, 4) for i in (0, 1)]:
        stride = 2 if f"{block}.downsample.0.weight" in state else 1
        y = normalized(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        if stride > 1:
            x = normalized(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (normalized(y, f"{block}.conv2", f"{block}.bn2") + x).relu()
    return functional.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


def find_files(folder: Path | None) -> tuple[Path, dict[str, str]]:
    """The file of weights, and the classes' names by number. A folder may give those as config.json's id2label."""
    if folder is None:
        from huggingface_hub import hf_hub_download

        weights = Path(hf_hub_download(WEIGHTS, "model.safetensors"))
        config = Path(hf_hub_download(CLASS_NAMES, "config.json"))
    else:
        weights, config = folder / "model.safetensors", folder / "config.json"
    return weights, json.loads(config.read_text()).get("id2label", {}) if config.exists() else {}


def read_photograph(path: Path | None) -> Image.Image:
    """The middle of the photograph, at the size that the network was trained on."""
    if path is None:
        from sklearn.datasets import load_sample_image

        whole = Image.fromarray(load_sample_image("china.jpg"))
    else:
        with Image.open(path) as opened:
            whole = ImageOps.exif_transpose(opened).convert("RGB")
    margin = round(SIDE * (1 / CROP - 1) / 2)
    return ImageOps.crop(ImageOps.fit(whole, (SIDE + 2 * margin,) * 2), margin)


def as_batch(photograph: Image.Image) -> NDArray[np.float32]:
    pixels = (np.asarray(photograph) / 255 - MEAN) / DEVIATION
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def plot(path: Path, photograph: Image.Image, top: list[tuple[str, float]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.imshow(photograph)
    left.set_axis_off()
    right.barh(range(len(top)), [chance for _, chance in top], tick_label=[name for name, _ in top])
    right.invert_yaxis()
    right.set_xlabel("probability")
    figure.savefig(path)


def main() -> None:
    from tqdm import trange

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photograph", nargs="?", type=Path, help="default: a sample from scikit-learn")
    parser.add_argument("--weights", type=Path, help=f"a folder with model.safetensors (default: download {WEIGHTS})")
    parser.add_argument("--device", default="cpu", help="cpu, gpu, opencl or opencl:N")
    parser.add_argument("--repeats", type=int, default=10, help="further runs, whose speed the progress bar shows")
    parser.add_argument("--check", action="store_true", help=f"fail unless PyTorch's logits are within {TOLERANCE}")
    parser.add_argument("--plot", type=Path, help="save the photograph and its top classes in this file")
    options = parser.parse_args()

    net = ResNet18()
    try:
        photograph = read_photograph(options.photograph)
        weights, names = find_files(options.weights)
        load_weights(net, eager.load(weights))
    except (OSError, ValueError) as error:
        parser.error(str(error))
    batch = as_batch(photograph)
    classify, x = eager.jit(net.to_device(options.device)), eager.array(batch, device=options.device)
    logits = classify(x).to_device("cpu")
    for _ in trange(options.repeats, unit="image"):
        classify(x).to_device("cpu")

    chances = np.asarray(ops.softmax(logits[0]))
    top = [(names.get(str(i), f"class {i}").split(",")[0], float(chances[i])) for i in np.argsort(-chances)[:5]]
    for name, chance in top:
        print(f"{chance:6.1%}  {name}")
    if options.plot:
        plot(options.plot, photograph, top)
    if options.check:
        import torch
        from safetensors.torch import load_file

        expected = torch_logits(load_file(weights), torch.from_numpy(batch)).numpy()
        difference = np.abs(np.asarray(logits) - expected).max()
        print(f"largest difference from PyTorch's logits: {difference:.1e}")
        if not difference <= TOLERANCE:
            sys.exit(f"the logits differ from PyTorch's by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
