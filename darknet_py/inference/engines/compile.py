"""A network as the graph that the CPU's engine runs."""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from darknet_py._utils.allocator import return_freed_memory
from darknet_py.errors import DarknetError
from darknet_py.export.graph import Traced, to_onnx
from darknet_py.export.quantise import quantise
from darknet_py.export.rewrite import tidy
from darknet_py.images.io import as_image
from darknet_py.images.resize import fit_image
from darknet_py.inference.engines import winograd
from darknet_py.inference.engines.base import EngineSpec
from darknet_py.inference.engines.calibration import Calibration
from darknet_py.model_info import ModelInfo
from darknet_py.network import Network

WEIGHTS = "weights.bin"
PAGE = 4096


class Unbuildable(Exception):
    """PyTorch has to run this network itself."""


def build(network: Network, info: ModelInfo, request: EngineSpec, calibration: Calibration, path: Path) -> None:
    """Write `network.predict` for one image, as (1, H, W, C) from 0 to 255. The network is used up."""
    network.fold()
    quantised = request.precision == "int8"
    if quantised:
        frame, fit = (info.width, info.height), request.fit or info.fit
        quantise(network, (fit_image(as_image(item.content), fit, frame, info.channels) for item in calibration.items))
    elif request.precision == "fp32":  # in 16 bits, OpenVINO repacks a product's weights on every call
        winograd.rewrite(network)

    def predict(images: Tensor) -> tuple[Tensor, ...]:
        return network.predict(images.permute(0, 3, 1, 2) * (1 / 255))

    traced, example = Traced(predict, network), torch.zeros(1, info.height, info.width, info.channels)
    outputs = ["boxes", "scores", "objectness"] if info.detects else ["probabilities"]
    try:
        places = {} if quantised else _set_weights_aside(traced, path.with_name(WEIGHTS))
        model = to_onnx(traced, [example], ["images"], outputs, weights=quantised)
        if quantised:
            tidy(model)
        else:
            _refer_to_weights(model, places)
        onnx.save(model, path, save_as_external_data=quantised, location=WEIGHTS)
    except DarknetError:
        raise
    except Exception as error:  # a full disk, or a torch that no longer traces this way
        raise Unbuildable(str(error).partition("\n")[0]) from error


def _set_weights_aside(module: nn.Module, path: Path) -> dict[str, onnx.TensorProto]:
    """Move the weights to a file that OpenVINO maps. The exporter copies what it is given, and needs only shapes."""
    places = {}
    with path.open("wb") as file:
        for name, tensor in module.state_dict().items():
            array = tensor.contiguous().numpy()
            places[name] = stored = onnx.TensorProto(name=name, dims=array.shape, data_location="EXTERNAL")
            stored.data_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            place = {"location": path.name, "offset": file.seek(-file.tell() % PAGE, 1), "length": array.nbytes}
            for key, value in place.items():
                stored.external_data.add(key=key, value=str(value))
            file.write(array.data)
    for parameter in module.parameters():
        parameter.data = torch.from_numpy(np.zeros(parameter.shape, np.float32))  # unlike torch's, these take no memory
    return_freed_memory()
    return places


def _refer_to_weights(model: onnx.ModelProto, places: dict[str, onnx.TensorProto]) -> None:
    model.graph.initializer.extend(places[declared.name] for declared in model.graph.input[1:])
    del model.graph.input[1:]
