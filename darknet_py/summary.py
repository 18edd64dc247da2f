"""A network as a table of layers."""

from darknet_py.layers import Layer
from darknet_py.network import Network
from darknet_py.network.weights_io import count_floats


def count_parameters(layer: Layer) -> int:
    """What training learns: the stored numbers, less batch norm's rolling mean and variance."""
    return count_floats([layer]) - sum(array.numel() for array in layer.statistics()[1:]) if layer.stored() else 0


def summarise(network: Network) -> str:
    """Each layer's shapes, parameters and FLOPs, then the totals. The parameters need not be filled."""
    layers, net = network.context.layers, network.options
    rows = [("layer", "section", "details", "input", "output", "parameters", "BFLOPs")]
    for layer in layers:
        parameters = count_parameters(layer)
        words = (
            layer.index,
            layer.section.name,
            layer.detail,
            layer.input_shapes[0] if len(layer.sources) == 1 else "",
        )
        index, section, detail, shape = map(str, words)
        counts = (f"{parameters:,}" if parameters else "", f"{layer.flops / 1e9:.3f}" if layer.flops else "")
        rows.append((index, section, detail, shape, str(layer.shape), *counts))
    widths = [max(map(len, column)) for column in zip(*rows)]
    table = ["  ".join(f"{cell:{side}{n}}" for cell, side, n in zip(row, "><<>>>>", widths)).rstrip() for row in rows]
    outputs = f"{network.classes} classes" if network.heads else f"{network.output.shape.size:,} outputs"
    size = len(bytes(network.header)) + 4 * count_floats(layers)
    return "\n".join(
        [
            *table,
            "",
            f"{network.config.path.name}: {net.width} x {net.height} x {net.channels}, {outputs}, "
            f"{network.dialect.name} dialect",
            f"{len(layers)} layers, {sum(map(count_parameters, layers)):,} parameters, "
            f"{sum(layer.flops for layer in layers) / 1e9:.3f} BFLOPs an image",
            f"Its weights file has {size:,} bytes, or {size - 4:,} with the old 16-byte header.",
        ]
    )
