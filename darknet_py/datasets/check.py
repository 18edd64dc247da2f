"""Finding every problem of a dataset, its cfg and its weights in one pass."""

from darknet_py.formats.data import Data, read_names
from darknet_py.network import Network
from darknet_py.transfer import class_overrides, feeders


def compare_class_counts(network: Network, data: Data) -> list[str]:
    """What to tell the user if the cfg, the .data file and the names disagree on the number of classes."""
    key = "names" if data.names else "labels"
    names = len(read_names(data.file(key))) if getattr(data, key) else None
    messages = []
    if names and data.classes and names != data.classes:
        messages.append(
            f"{data.place('classes')}: classes={data.classes}, but {data.file(key)} has {names} names. Make them agree."
        )
    wanted = names or data.classes
    if wanted and wanted != network.classes:
        head = network.box_heads[-1] if network.box_heads else network.output
        place = head.section.entries.get("classes", head.section).place
        message = (
            f"{place}: the network has {network.classes} classes, but {data.path} has {wanted}. "
            "Only classes with both an output and a name are reported and scored."
        )
        if feeders(network) and not any({"tree", "map"} & h.section.entries.keys() for h in network.heads):
            flags = " ".join(f"--set {key}={value}" for key, value in class_overrides(network, wanted).items())
            other = ", or let `darknet-py new` write a cfg" if network.box_heads else ""
            message += f" For a better fit, add `{flags}` to each command{other}."
        messages.append(message)
    return messages
