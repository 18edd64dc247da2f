"""A Darknet network as a torch module."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from darknet_py import official
from darknet_py._utils.files import PathLike
from darknet_py._utils.tracing import is_tracing
from darknet_py.dialect import Dialect, Fit, choose_dialect, dialect_named
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Config, Overrides, read_cfg
from darknet_py.formats.net import NetOptions
from darknet_py.formats.weights import Header, open_weights
from darknet_py.heads import BoxHead, Cost, Detection, Head, Predictions, Region, Softmax
from darknet_py.heads.truths import split
from darknet_py.images.fit_rule import FitRule
from darknet_py.layers import Layer, Shape
from darknet_py.layers.deltas import as_loss
from darknet_py.network import build, execution, weights_io


class Network(nn.Module):
    """The layers of a cfg. Images are (N, C, H, W) RGB from 0 to 1, of any size that the layers can take."""

    def __init__(self, config: Config, dialect: str | None = None) -> None:
        """Build the layers, but leave their parameters unfilled. `from_cfg` is the usual way in."""
        super().__init__()
        build.check_sections(config)
        alexeyab, self.dialect_given = build.uses_alexeyab_keys(config), dialect is not None
        self.config = config
        self.context = build.build(config, dialect_named(dialect) if dialect else choose_dialect(alexeyab, None))
        self.layers = nn.ModuleList(self.context.layers)
        self.heads = [layer for layer in self.context.layers if isinstance(layer, Head)]
        self.box_heads = [head for head in self.heads if isinstance(head, BoxHead)]
        self.fit_rule = FitRule(self.options.letter_box, any(isinstance(h, Detection) for h in self.heads), alexeyab)
        self.header = Header(self.dialect.version)
        self.trained_fit: Fit | None = None  # set by training, and recorded in the header of a saved file
        self.weights_size = 0
        self.official_fit: Fit | None = None
        self.stats: list[tuple[Head, dict[str, Tensor]]] = []  # what each head made of the last loss
        self._valid_sizes = {(self.options.channels, self.options.height, self.options.width)}
        self._folded = False

    @classmethod
    def from_cfg(
        cls,
        cfg: PathLike,
        weights: PathLike | None = None,
        dialect: str | None = None,
        overrides: Overrides | None = None,
        whole: bool = False,
    ) -> "Network":
        """Layers that `weights` does not cover get Darknet's starting values, unless `whole` forbids that."""
        with cls.unfilled(cfg, dialect, overrides) as network:
            if weights is None:
                network.initialise()
            else:
                network.load_weights(weights, whole)
        return network

    @classmethod
    @contextmanager
    def unfilled(
        cls, cfg: PathLike, dialect: str | None = None, overrides: Overrides | None = None
    ) -> Iterator["Network"]:
        """Yield a cfg's network with its parameters unset, and give the cfg's notices when the block ends."""
        network = cls(read_cfg(official.cfg_file(cfg), overrides), dialect)
        yield network
        network.tell_remarks()

    def tell_remarks(self) -> None:
        """Give the notices about the cfg. Call it after loading weights, since those settle the dialect."""
        build.tell_remarks(self.config, self.dialect)

    @property
    def options(self) -> NetOptions:
        return self.context.net

    @property
    def dialect(self) -> Dialect:
        return self.context.dialect

    @property
    def seen(self) -> int:
        """Images trained on. The caller advances it before each `loss`."""
        return self.context.seen

    @seen.setter
    def seen(self, images: int) -> None:
        self.context.seen = int(images)

    @property
    def output(self) -> Layer:
        """The last layer that does anything at inference."""
        return next(
            (layer for layer in reversed(self.context.layers) if not isinstance(layer, Cost)), self.context.layers[0]
        )

    @property
    def classes(self) -> int:
        return self.box_heads[-1].classes if self.box_heads else self.output.shape.size

    # Weights

    @torch.no_grad()
    def initialise(self) -> None:
        for layer in self.context.layers:
            layer.initialise()

    def load_weights(self, path: PathLike, whole: bool = False) -> list[int]:
        """Load a file that ends on a layer boundary. Returns the numbers of the later layers, which start fresh."""
        self._require_unfolded()
        files = official.resolve(self.config.path, path)
        file, before = open_weights(files.weights), self.dialect
        if not self.dialect_given:
            self.context.dialect = choose_dialect(self.fit_rule.uses_alexeyab_keys, file.header.version)
        try:
            fresh = weights_io.load(self.context.layers, file, self.config.path, whole)
        except DarknetError:
            self.context.dialect = before
            raise
        self.header, self.seen, self.trained_fit = file.header, file.header.seen, None
        self.weights_size = file.size
        self.official_fit = files.fit
        return fresh

    def save_weights(self, path: PathLike, layers: int | None = None) -> None:
        """Save atomically. With `layers`, save that many as a backbone that has seen nothing, as `partial` does."""
        self._require_unfolded()
        if layers is not None and not 0 < layers <= len(self.layers):
            raise DarknetError(f"{self.config.path} has {len(self.layers)} layers, so {layers} cannot be kept.")
        header = replace(self.header, seen=self.seen if layers is None else 0)
        if self.trained_fit:
            floats = weights_io.count_floats(self.context.layers)
            version = self.fit_rule.version_for(self.trained_fit, self.dialect, floats) if self.box_heads else None
            header = replace(header, version=version or self.dialect.version)
        weights_io.save(self.context.layers[:layers], path, header)

    @torch.no_grad()
    def fold(self) -> "Network":
        """Fold batch norm into the weights, for inference alone."""
        for layer in self.context.layers:
            layer.fold()
        self._folded = True
        return self.eval().requires_grad_(False)

    def _require_unfolded(self) -> None:
        if self._folded:
            raise DarknetError(f"{self.config.path}: this network was folded for inference. Build it again.")

    # Running

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """The activated output of each detection head or, if there is none, the network's one output."""
        wanted = [head.index for head in self.box_heads] or [self.output.index]
        outputs = self.run(images, wanted)
        return tuple(outputs[index] for index in wanted)

    def layer_outputs(self, images: Tensor) -> list[Tensor]:
        """One tensor per layer, as Darknet's. Heads are activated."""
        outputs = self.run(images, range(len(self.layers)))
        return [outputs[index] for index in range(len(self.layers))]

    def head_inputs(self, images: Tensor) -> list[Tensor]:
        """What each detection head receives, in float32."""
        outputs = self.run(images, [head.index - 1 for head in self.box_heads])
        return [outputs[head.index - 1].float() for head in self.box_heads]

    def decode(self, images: Tensor) -> Predictions:
        """The boxes and scores of all heads together, before any threshold."""
        if len({head.classes for head in self.box_heads}) != 1:
            raise DarknetError(f"{self.config.path}: detection needs heads, and they must agree on classes.")
        inputs, size = self.head_inputs(images), (images.shape[3], images.shape[2])
        with torch.autocast(images.device.type, enabled=False):
            parts = [head.decode(x, size) for head, x in zip(self.box_heads, inputs)]
        return Predictions(*(torch.cat(part, 1) for part in zip(*parts))) if len(parts) > 1 else parts[0]

    def predict(self, images: Tensor) -> tuple[Tensor, ...]:
        """What an engine computes: `classify`, or `decode`, but with a WordTree's logits left as they are."""
        if not self.box_heads:
            return (self.classify(images),)
        if not any(isinstance(head, Region) and head.tree for head in self.box_heads):
            return self.decode(images)
        (head, *others), (x, *_) = self.box_heads, self.head_inputs(images)
        if others or not isinstance(head, Region):
            raise head.error("a network with a tree can have only one head.")
        return head.locate(x)

    def classify(self, images: Tensor) -> Tensor:
        """(N, classes) probabilities. Those of a WordTree are absolute."""
        y, output = self.run(images, [self.output.index])[self.output.index].float().flatten(1), self.output
        return output.tree.absolute(y) if isinstance(output, Softmax) and output.tree else y

    def loss(self, images: Tensor, truths: Tensor) -> Tensor:
        """The loss that Darknet logs, with Darknet's −δ as its gradient, both per image.

        `truths` is (N, 6): image, class, and the relative centre x, centre y, width and height. An all-zero box gives
        the whole image that class. A classifier takes a seventh column of weights, for mixed images.
        """
        self.require_trainable()
        heads = [head for head in self.heads if head.has_loss]
        targets = split(truths, images, min(h.classes for h in heads), min(h.box_classes for h in heads))
        unit = self.context.unit = torch.ones((), device=images.device)
        try:
            outputs = self.run(images, [head.index - 1 for head in heads])
        finally:
            self.context.unit = None
        blocked = execution.blocked(self.context)
        inputs = [outputs[head.index - 1].float() for head in heads]
        with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
            lessons = [head.lesson(x, targets) for head, x in zip(heads, inputs)]
            value = torch.stack([lesson.cost for lesson in lessons]).mean() / len(images)
        self.stats = [(head, lesson.stats) for head, lesson in zip(heads, lessons)]
        if torch.is_grad_enabled():
            self.trained_fit = self.trained_fit or self.training_fit
        # A loss behind stopbackward still has a backward, which changes nothing.
        inputs = [x.detach().requires_grad_() if head.index in blocked else x for head, x in zip(heads, inputs)]
        return as_loss(value, unit, [lesson.delta for lesson in lessons], inputs)

    def check_size(self, width: int, height: int) -> None:
        """Raise a `DarknetError` if some layer cannot take images of this size."""
        shapes = {-1: Shape(self.options.channels, height, width)}
        if shapes[-1] not in self._valid_sizes:
            for layer in self.context.layers:
                shapes[layer.index] = layer.checked_shape(*(shapes[source] for source in layer.sources))
            self._valid_sizes.add(shapes[-1])

    def run(self, images: Tensor, wanted: Collection[int]) -> dict[int, Tensor]:
        """The outputs of the wanted layers, by number."""
        self._check_images(images)
        return execution.run(self.context, images, wanted)

    def _check_images(self, images: Tensor) -> None:
        if is_tracing():
            return
        if images.ndim != 4 or images.shape[1] != self.options.channels:
            shape = f"(N, {self.options.channels}, H, W)"
            raise DarknetError(f"{self.config.path} takes images of shape {shape}, not {tuple(images.shape)}.")
        if not images.is_floating_point():
            raise DarknetError(f"Images are floats from 0 to 1, not {images.dtype}. Divide them by 255.")
        self.check_size(images.shape[3], images.shape[2])

    # Training

    def train(self, mode: bool = True) -> "Network":
        super().train(mode)
        self.layers[: execution.frozen(self.context)].eval()
        return self

    def require_trainable(self) -> None:
        self._require_unfolded()
        for section in self.config.sections:
            for key in section.untrainable:
                raise section.error(f"training with {key} is not supported. Remove it, or use Darknet itself.", key)
        if not any(head.has_loss for head in self.heads):
            raise DarknetError(f"{self.config.path}: no section has a loss. End it with a head, such as [softmax].")

    @property
    def training_fit(self) -> Fit:
        """The fit that Darknet's augmentation for this network prepares it for."""
        stretches = self.fit_rule.yolov1 or not self.dialect.pastes_images
        return "stretch" if stretches and not self.options.letter_box else "letterbox"
