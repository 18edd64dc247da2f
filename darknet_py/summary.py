"""A network as a table of layers."""

from darknet_py.layers import Layer
from darknet_py.network import Network
from darknet_py.network.weights_io import count_floats
from darknet_py.notices import counted

COLUMNS = {"layer": ">", "section": "<", "details": "<", "input": ">", "output": ">", "parameters": ">", "BFLOPs": ">"}


def count_parameters(layer: Layer) -> int:
    """How many numbers training learns in a layer: those stored, less batch norm's rolling mean and variance."""
    if not layer.stored():
        return 0
    rolling = layer.statistics()[1:]  # the first is the scale, which is learnt
    return count_floats([layer]) - sum(array.numel() for array in rolling)


def summarise(network: Network) -> str:
    """Describe a network as `darknet-py summary` does.

    Args:
        network: Any network. Its parameters need not be filled.

    Returns:
        A table of each layer's shapes, parameters and FLOPs, then the totals and the size of its weights file.
    """
    layers = network.context.layers
    net = network.options
    outputs = counted(network.classes, "class") if network.heads else f"{network.output.shape.size:,} outputs"
    parameters = sum(map(count_parameters, layers))
    flops = sum(layer.flops for layer in layers)
    size = len(bytes(network.header)) + 4 * count_floats(layers)
    return "\n".join(
        [
            *_aligned([list(COLUMNS), *map(_row, layers)]),
            "",
            f"{network.config.path.name}: {net.width} x {net.height} x {net.channels}, {outputs}, "
            f"{network.dialect.name} dialect",
            f"{len(layers)} layers, {parameters:,} parameters, {flops / 1e9:.3f} BFLOPs an image",
            f"Its weights file has {size:,} bytes, or {size - 4:,} with the old 16-byte header.",
        ]
    )


def _row(layer: Layer) -> list[str]:
    parameters = count_parameters(layer)
    return [
        str(layer.index),
        layer.section.name,
        str(layer.detail),
        str(layer.input_shapes[0]) if len(layer.sources) == 1 else "",
        str(layer.shape),
        f"{parameters:,}" if parameters else "",
        f"{layer.flops / 1e9:.3f}" if layer.flops else "",
    ]


def _aligned(rows: list[list[str]]) -> list[str]:
    """The rows as lines, with each cell padded to the width of its column."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = []
    for row in rows:
        cells = [f"{cell:{side}{width}}" for cell, side, width in zip(row, COLUMNS.values(), widths)]
        lines.append("  ".join(cells).rstrip())
    return lines
