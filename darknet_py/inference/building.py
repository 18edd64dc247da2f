"""A network as the graph that the CPU's engine runs."""

from pathlib import Path

import onnx
import torch
from torch import Tensor

from darknet_py.card import Card
from darknet_py.errors import DarknetError
from darknet_py.export.graph import Traced, to_onnx
from darknet_py.export.quantise import quantise
from darknet_py.export.rewrite import tidy
from darknet_py.images import as_image, fit_image
from darknet_py.inference import winograd
from darknet_py.inference.calibration import Calibration
from darknet_py.inference.engines import Request
from darknet_py.network import Network

WEIGHTS = "weights.bin"
PAGE = 4096


class Unbuildable(Exception):
    """PyTorch has to run this network itself."""


def build(network: Network, card: Card, request: Request, calibration: Calibration, path: Path) -> None:
    """Write `network.predict` for one image, as (1, H, W, C) from 0 to 255. The network is used up."""
    network.fold()
    quantised = request.precision == "int8"
    if quantised:
        frame, fit = (card.width, card.height), request.fit or card.fit
        quantise(network, (fit_image(as_image(item.content), fit, frame, card.channels) for item in calibration.items))
    elif request.precision == "fp32":  # in 16 bits, OpenVINO repacks a product's weights on every call
        winograd.rewrite(network)

    def predict(images: Tensor) -> tuple[Tensor, ...]:
        return network.predict(images.permute(0, 3, 1, 2) * (1 / 255))

    traced, example = Traced(predict, network), torch.zeros(1, card.height, card.width, card.channels)
    outputs = ["boxes", "scores", "objectness"] if card.detects else ["probabilities"]
    try:
        model = to_onnx(traced, [example], ["images"], outputs, weights=quantised)
        if quantised:
            tidy(model)
        else:
            _store_weights(model, traced.state_dict(), path.with_name(WEIGHTS))
        onnx.save(model, path, save_as_external_data=quantised, location=WEIGHTS)
    except DarknetError:
        raise
    except Exception as error:  # a full disk, or a torch that no longer traces this way
        raise Unbuildable(str(error).partition("\n")[0]) from error


def _store_weights(model: onnx.ModelProto, tensors: dict[str, Tensor], path: Path) -> None:
    """Turn the graph's weight inputs into a file that OpenVINO maps. They never pass through protobuf's copies."""
    with path.open("wb") as file:
        for declared in model.graph.input[1:]:
            array = tensors[declared.name].contiguous().numpy()
            stored = model.graph.initializer.add(name=declared.name, dims=array.shape)
            stored.data_type, stored.data_location = declared.type.tensor_type.elem_type, onnx.TensorProto.EXTERNAL
            place = {"location": path.name, "offset": file.seek(-file.tell() % PAGE, 1), "length": array.nbytes}
            for key, value in place.items():
                stored.external_data.add(key=key, value=str(value))
            file.write(array.data)
    del model.graph.input[1:]
