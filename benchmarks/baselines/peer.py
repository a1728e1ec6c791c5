"""torchxrayvision's DenseNet-121, with its own reader: peer.py FILE... or peer.py --export OUT"""

import sys
from unittest.mock import MagicMock

import torch

# It imports torchvision for other models. That is large, and unused here.
for name in ("torchvision", "torchvision.models", "torchvision.transforms"):
    sys.modules[name] = MagicMock()

import torchxrayvision as xrv  # noqa: E402

model = xrv.models.DenseNet(weights=None).eval()  # Untrained weights cost the same time.
if sys.argv[1] == "--export":
    layers = torch.nn.Sequential(
        model.features,
        torch.nn.ReLU(),
        torch.nn.AdaptiveAvgPool2d(1),
        torch.nn.Flatten(),
        model.classifier,
    )
    torch.onnx.export(
        layers.eval(), (torch.zeros(1, 1, 224, 224),), sys.argv[2], external_data=False
    )
else:
    crop, resize = xrv.datasets.XRayCenterCrop(), xrv.datasets.XRayResizer(224)
    for path in sys.argv[1:]:
        picture = resize(crop(xrv.utils.read_xray_dcm(path)[None]))
        with torch.no_grad():
            model(torch.from_numpy(picture)[None].float())
        print(path, flush=True)
