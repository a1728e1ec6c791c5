"""Between PyTorch and ONNX."""

import hashlib
import logging
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from firstread.errors import ModelError
from firstread.training.imagenet import Convolution

_TOLERANCE = 1e-3


def export(network: nn.Module, pictures: Tensor, file: Path) -> str:
    """Write the network, make sure that the file agrees with it, and give the file's checksum."""
    network.eval().to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    pictures = torch.from_numpy(pictures.numpy().flatten()).reshape(pictures.shape)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            network,
            (pictures,),
            input_names=["picture"],
            output_names=["probability"],
            dynamic_shapes=({0: "batch"},),
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter's notes hold stack traces, and so the paths of this machine.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        del part.metadata_props[:]
    content = model.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        expected = network(pictures).numpy()
    difference = np.abs(session.run(None, {"picture": pictures.numpy()})[0] - expected).max()
    if not difference <= _TOLERANCE:
        raise ModelError(f"the ONNX model differs from the trained network by {difference:.2g}")
    file.write_bytes(content)
    return hashlib.sha256(content).hexdigest()


def convolutions(file: Path) -> list[Convolution]:
    """The convolutions of an exported model, in order, with their batch norms folded in."""
    graph = onnx.load(file).graph
    tensors = {
        each.name: torch.tensor(onnx.numpy_helper.to_array(each)) for each in graph.initializer
    }
    return [
        (tensors[node.input[1]], tensors[node.input[2]])
        for node in graph.node
        if node.op_type == "Conv"
    ]
