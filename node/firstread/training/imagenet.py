"""The convolutions of ImageNet VGG16, for grey pictures."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from firstread.errors import ModelError

REPOSITORY = "timm/vgg16.tv_in1k"
CREDIT = f"Starting weights: ImageNet VGG16 ({REPOSITORY}; Simonyan and Zisserman 2014)"
POOLED_BEFORE = (2, 4, 7, 10)
"""The convolutions, counted from 0, that follow a pooling layer."""

Convolution = tuple[Tensor, Tensor]
"""Weight and bias."""

_LAYER_NUMBERS = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28)


def load_vgg16(file: Path | None) -> list[Convolution]:
    try:
        tensors = load_file(file or hf_hub_download(REPOSITORY, "model.safetensors"))
        layers = [
            (tensors[f"features.{number}.weight"], tensors[f"features.{number}.bias"])
            for number in _LAYER_NUMBERS
        ]
    except (OSError, KeyError, SafetensorError) as error:
        raise ModelError(
            f"cannot load VGG16 weights from {file or REPOSITORY}: {error}. "
            f"--imagenet names a copy of {REPOSITORY}'s model.safetensors"
        ) from error
    # Summing over red, green and blue is the same as feeding grey to all three.
    weight, bias = layers[0]
    return [(weight.sum(dim=1, keepdim=True), bias), *layers[1:]]
