"""What follows when a user puts another module in `Network.layers`.

There are many ways to do that, and libraries use them all, so nothing is intercepted. The network compares its
`layers` with those that it last ran, and if they differ it binds the new ones to itself.
"""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor, nn

from darknet_py.dialect import Dialect
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Config
from darknet_py.heads import Head
from darknet_py.layers import Context, Layer
from darknet_py.layers.convolutional import Convolutional
from darknet_py.network import build
from darknet_py.notices import notice, redirect_notices


class PlainModule(Layer):
    """Any module in a layer's place. It gets that layer's inputs, and has no place in a weights file."""

    def __init__(self, module: nn.Module, replaced: Layer) -> None:
        nn.Module.__init__(self)  # there is no section to read
        self.module = module
        self.section = replaced.section
        self.index = replaced.index
        self.options = replaced.options
        self.sources = replaced.sources
        self.input_shapes = replaced.input_shapes
        self.shape = replaced.shape
        self.replaced_class: type[Layer] = type(replaced)
        self.replaced_arrays: bool = bool(replaced.stored())
        if isinstance(replaced, PlainModule):
            self.replaced_class = replaced.replaced_class
            self.replaced_arrays = replaced.replaced_arrays

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.module(*inputs)

    def decaying(self) -> list[Tensor]:
        return [parameter for parameter in self.parameters() if parameter.ndim > 1]

    @property
    def detail(self) -> str:
        return type(self.module).__name__


def is_current(context: Context, modules: nn.ModuleList) -> bool:
    """Whether the context's layers are these modules, and no other network has bound one of them since."""
    if len(modules) != len(context.layers):
        return False
    for layer, module in zip(context.layers, modules):
        held = layer.module if isinstance(layer, PlainModule) else layer
        if held is not module or layer.context is not context:
            return False
    return True


def rebind(old: Context, modules: nn.ModuleList, config: Config) -> Context:
    """Return a context for these modules. The old one is left as it is, since `DataParallel`'s replicas share it."""
    if len(modules) != len(old.layers):
        raise DarknetError(
            f"{config.path} has {len(old.layers)} layers, but network.layers now has {len(modules)}. Sections refer "
            "to each other by number, so layers can only be replaced. Use nn.Identity or nn.Sequential."
        )
    context = replace(old, layers=[], valid_inputs=set())
    for index, (module, before) in enumerate(zip(modules, old.layers)):
        is_repeat = module in context.layers  # a layer knows one position only
        layer = module if isinstance(module, Layer) and not is_repeat else PlainModule(module, before)
        for part in layer.modules():  # a plain module may wrap a layer, as in nn.Sequential(layer, attention)
            if isinstance(part, Layer):
                part.context = context
        if layer.index != index:
            layer.index = index
            layer.sources = layer.connect()
        context.layers.append(layer)
    return context


def stands_for(layer: Layer, kind: type[Layer]) -> bool:
    """Whether the layer is of this kind, or is a plain module in the place of one."""
    return issubclass(layer.replaced_class if isinstance(layer, PlainModule) else type(layer), kind)


def has_plain_modules(layers: Sequence[Layer]) -> bool:
    """Whether any layer is a plain module. Shapes after it are then unknown until it is run."""
    return any(isinstance(layer, PlainModule) for layer in layers)


def require_heads(layers: Sequence[Layer], kind: type[Head]) -> None:
    """Refuse plain modules in the place of this kind of head."""
    for layer in layers:
        if isinstance(layer, PlainModule) and stands_for(layer, kind):
            raise layer.error(
                f"the {layer.detail} in its place can be run, but has no loss and cannot decode boxes. Use a subclass "
                f"of {layer.replaced_class.__name__}, or compute those yourself from the network's output."
            )


def check_head_inputs(heads: Sequence[Head], inputs: Sequence[Tensor]) -> None:
    """Refuse inputs with other channels than the cfg gives, which a head would misread."""
    for head, x in zip(heads, inputs):
        expected = head.input_shapes[0].channels
        if x.shape[1] != expected:
            raise head.error(
                f"it takes {expected} channels, but the replaced layers before it give {x.shape[1]}. To change the "
                "number of classes, change it in the cfg."
            )


def require_storable(layers: Sequence[Layer]) -> None:
    """Refuse replacements that a weights file has no way to hold."""
    remedy = "Use state_dict() and load_state_dict() for this network."
    for layer in layers:
        if isinstance(layer, PlainModule) and (layer.replaced_arrays or layer.module.state_dict()):
            raise layer.error(f"a weights file cannot hold the {layer.detail} that is in its place. {remedy}")
        if isinstance(layer, Convolutional) and layer.options.share_index is not None and not layer.is_tied:
            raise layer.error(f"it no longer shares its weights, and a weights file has no place for them. {remedy}")


def compare_with_cfg(layers: Sequence[Layer], config: Config, dialect: Dialect) -> None:
    """Refuse layers whose file the cfg could not load, and tell of those that the cfg would run differently."""
    sections = config.sections[1:]
    replaced = [
        layer for layer in layers if isinstance(layer, PlainModule) or layer.section is not sections[layer.index]
    ]
    if not replaced:
        return
    with redirect_notices(lambda _: None):  # they were given when the network was built
        originals = build.build(config, dialect).layers
    for layer in replaced:
        original = originals[layer.index]
        if [array.shape for array in layer.stored()] != [array.shape for array in original.stored()]:
            raise original.error(
                "the layer in its place has weights of other shapes, so this cfg could not load the file. Build the "
                "network from a cfg that describes it, or use state_dict()."
            )
        if type(layer) is not type(original) or layer.options != original.options:
            message = f"layer {layer.index} was replaced, which a weights file does not record. Edit the cfg to match."
            notice(message, "replaced-layer", original.section.place)
