"""A Darknet network as a torch module."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from darknet_py import official
from darknet_py._utils.files import PathLike
from darknet_py._utils.torch_internals import has_hooks
from darknet_py._utils.tracing import is_tracing
from darknet_py.dialect import Dialect, DialectName, Fit, choose_dialect, dialect_named
from darknet_py.errors import DarknetError
from darknet_py.formats.cfg import Config, Overrides, read_cfg
from darknet_py.formats.net import NetOptions
from darknet_py.formats.paths import output_path
from darknet_py.formats.weights import Header, WeightsFile, open_weights
from darknet_py.heads import BoxHead, Cost, Detection, Head, Predictions, Region, Softmax
from darknet_py.heads.truths import split
from darknet_py.images.fit_rule import FitRule
from darknet_py.layers import Context, Layer, Shape
from darknet_py.layers.deltas import as_loss
from darknet_py.network import build, execution, replacing, weights_io
from darknet_py.network.extra_state import ExtraState
from darknet_py.notices import log


class Network(nn.Module):
    """The layers of a cfg, as a plain torch module. Make one with `from_cfg`.

    Images are float tensors of shape (N, C, H, W), RGB from 0 to 1, in any size that the layers can take.

    Attributes:
        layers: One module for each section after `[net]`. Any of them may be replaced, by another section's layer or
            by any module that takes the same inputs. None can be added or removed.
        config: The parsed cfg.
        header: That of the weights file that was loaded.
        trained_fit: The fit that it was trained with, which a saved file records. It is None until a `loss` is first
            computed in training mode, or back-propagated. Set it if your own loader fits images in another way.
        stats: For each head, the scalars of Darknet's log line from the last call of `loss`.
    """

    def __init__(self, config: Config, dialect: DialectName | None = None) -> None:
        """Build the layers, but leave their parameters unset. `from_cfg` is the usual way in."""
        super().__init__()
        build.check_sections(config)
        official.fetch_cfg_files(config)
        self.config = config
        self._uses_alexeyab_keys = build.uses_alexeyab_keys(config)
        self._dialect_is_given = dialect is not None
        chosen = dialect_named(dialect) if dialect else choose_dialect(self._uses_alexeyab_keys, None)
        self._context = build.build(config, chosen)
        self.layers = nn.ModuleList(self._context.layers)

        self.header = Header(chosen.version)
        self.weights_size = 0  # of the file that was loaded, in bytes
        self.official_fit: Fit | None = None  # if that file is an official detector's
        self.trained_fit: Fit | None = None
        self.stats: list[tuple[Head, dict[str, Tensor]]] = []
        self._folded = False

    @classmethod
    def from_cfg(
        cls,
        cfg: PathLike,
        weights: PathLike | None = None,
        dialect: DialectName | None = None,
        overrides: Overrides | None = None,
        whole: bool = False,
    ) -> "Network":
        """Build a network, in training mode like any new module.

        An official model's name stands for the file in whose place it is. So `from_cfg("yolov2-tiny")` is that
        architecture, untrained, and `from_cfg("yolov2-tiny", weights="yolov2-tiny")` is the published model.

        Args:
            cfg: A cfg's path, or an official model's name.
            weights: A weights file's path, or an official name, whose file is downloaded once. Layers that it does not
                cover get Darknet's starting values, as all do without it.
            dialect: Whose rules apply. By default the cfg and the weights decide.
            overrides: cfg keys to set, such as `{"net.width": 608}`.
            whole: Refuse weights that do not cover every layer.

        Returns:
            The network, on the CPU.
        """
        with cls.unfilled(cfg, dialect, overrides) as network:
            if weights is None:
                network.initialise()
                log.info(f"{cfg}: no weights were given, so the network is untrained.")
            else:
                network.load_weights(weights, whole)
        return network

    @classmethod
    @contextmanager
    def unfilled(
        cls, cfg: PathLike, dialect: DialectName | None = None, overrides: Overrides | None = None
    ) -> Iterator["Network"]:
        """Yield a cfg's network with its parameters unset, and call `tell_remarks` when the block ends.

        This is quick even for a large network. Use it to read shapes and options, or to load weights in your own way.
        The arguments are those of `from_cfg`.
        """
        network = cls(read_cfg(official.cfg_file(cfg), overrides), dialect)
        yield network
        network.tell_remarks()

    def tell_remarks(self) -> None:
        """Give the notices about the cfg. Call it after loading weights, since those settle the dialect."""
        build.tell_remarks(self.config, self.dialect)

    @property
    def context(self) -> Context:
        """What the layers share. Its `layers` follow `self.layers`, with any plain module wrapped as a `Layer`."""
        if not replacing.is_current(self._context, self.layers):
            self._context = replacing.rebind(self._context, self.layers, self.config)
        return self._context

    @property
    def options(self) -> NetOptions:
        """The keys of the `[net]` section."""
        return self._context.net

    @property
    def dialect(self) -> Dialect:
        """The Darknet whose rules apply."""
        return self._context.dialect

    @property
    def seen(self) -> int:
        """How many images it was trained on. Some rules depend on this, so advance it before each `loss`."""
        return self._context.seen

    @seen.setter
    def seen(self, images: int) -> None:
        self._context.seen = int(images)

    @property
    def heads(self) -> list[Head]:
        """The layers that can have a loss."""
        return [layer for layer in self.context.layers if isinstance(layer, Head)]

    @property
    def box_heads(self) -> list[BoxHead]:
        """The heads that find boxes. A classifier has none."""
        return [layer for layer in self.context.layers if isinstance(layer, BoxHead)]

    @property
    def output(self) -> Layer:
        """The last layer that does anything at inference."""
        layers = self.context.layers
        return next((layer for layer in reversed(layers) if not isinstance(layer, Cost)), layers[0])

    @property
    def classes(self) -> int:
        """How many classes it predicts."""
        heads = self.box_heads
        return heads[-1].classes if heads else self.output.shape.size

    @property
    def fit_rule(self) -> FitRule:
        """What the cfg contributes to the choice of a fit."""
        yolov1 = any(isinstance(head, Detection) for head in self.heads)
        return FitRule(self.options.letter_box, yolov1, self._uses_alexeyab_keys)

    # Weights

    @torch.no_grad()
    def initialise(self) -> None:
        """Give every layer Darknet's starting values."""
        for layer in self.context.layers:
            layer.initialise()

    def load_weights(self, path: PathLike, whole: bool = False) -> list[int]:
        """Load a weights file that ends where a layer does. On an error, nothing is changed.

        Args:
            path: The file, or an official name.
            whole: Refuse a file that does not cover every layer.

        Returns:
            The numbers of the layers that the file does not cover. They get Darknet's starting values.
        """
        found, model = official.identify(path)
        fresh = self.load_file(open_weights(found), whole)
        self.official_fit = model.fit if model else None
        return fresh

    def load_file(self, file: WeightsFile, whole: bool = False, skip: Collection[int] = ()) -> list[int]:
        """Like `load_weights`, for an opened file that may lack the layers in `skip`. Those start fresh too."""
        self._require_unfolded()
        replacing.require_storable(self.context.layers)
        with self.trying_dialect_of(file) as dialect:
            file, fresh = weights_io.load(self.context.layers, file, self.config.path, whole, skip)
        self._context.dialect = dialect
        self.header = file.header
        self.seen = file.header.seen
        self.weights_size = file.size
        self.official_fit = None
        self.trained_fit = None
        return fresh

    @contextmanager
    def trying_dialect_of(self, file: WeightsFile) -> Iterator[Dialect]:
        """Take, for the block, the dialect that loading `file` would settle on. It decides what [batchnorm] stores."""
        before = self.dialect
        if not self._dialect_is_given:
            self._context.dialect = choose_dialect(self._uses_alexeyab_keys, file.header.version)
        try:
            yield self.dialect
        finally:
            self._context.dialect = before

    def save_weights(self, path: PathLike, layers: int | None = None) -> None:
        """Write a weights file that Darknet can load. An earlier file is replaced only once the new one is complete.

        The header is the one that was loaded or, if the network was trained, the one that records `trained_fit`.

        Args:
            path: The file to write.
            layers: Save only this many layers, as a backbone that has seen no images, like Darknet's `partial`.
        """
        self._require_unfolded()
        if layers is not None and not 0 < layers <= len(self.layers):
            raise DarknetError(f"{self.config.path} has {len(self.layers)} layers, so {layers} cannot be kept.")
        saved = self.context.layers[:layers]
        replacing.require_storable(saved)
        replacing.compare_with_cfg(saved, self.config, self.dialect)

        header = replace(self.header, seen=self.seen if layers is None else 0)
        if self.trained_fit:
            floats = weights_io.count_floats(self.context.layers)
            version = self.fit_rule.version_for(self.trained_fit, self.dialect, floats) if self.box_heads else None
            header = replace(header, version=version or self.dialect.version)
        weights_io.save(saved, output_path(path), header)

    @torch.no_grad()
    def fold(self) -> "Network":
        """Fold batch norm into the weights, in place, and return the network. It can no longer be trained or saved."""
        for layer in self.context.layers:
            layer.fold()
        self._folded = True
        return self.eval().requires_grad_(False)

    def _require_unfolded(self) -> None:
        if self._folded:
            raise DarknetError(f"{self.config.path}: this network was folded for inference. Build it again.")

    # What torch calls

    def get_extra_state(self) -> Tensor:
        """Return the header, the dialect, `seen` and the fit as one int64 tensor, which `state_dict` includes."""
        state = ExtraState(
            self.header.version, self.seen, self.dialect.name, self.trained_fit, self.official_fit, self.weights_size
        )
        return state.to_tensor()

    def set_extra_state(self, state: Tensor) -> None:
        """Take up what `get_extra_state` gave. A dialect that was given to this network stays."""
        saved = ExtraState.from_tensor(state)
        self.header = Header(saved.version, saved.seen)
        self.seen = saved.seen
        self.trained_fit = saved.trained_fit
        self.official_fit = saved.official_fit
        self.weights_size = saved.weights_size
        if not self._dialect_is_given:
            self._context.dialect = dialect_named(saved.dialect)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        """A state dict of the weights alone is complete too."""
        state_dict = {f"{prefix}_extra_state": self.get_extra_state(), **state_dict}
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Network":
        """Moving a module copies each buffer by itself, so shared ones are joined up again afterwards."""
        super()._apply(fn, recurse)
        for layer in self.context.layers:
            layer.tie_buffers()
        return self

    def train(self, mode: bool = True) -> "Network":
        """Set the mode as for any module. Layers that `stopbackward=1` freezes stay in eval mode."""
        super().train(mode)
        self.layers[: execution.frozen(self.context)].eval()
        return self

    # Running

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Run the network.

        Args:
            images: (N, C, H, W).

        Returns:
            The activated output of each detection head or, if there is none, the network's one output. Each has the
            shape (N, channels, rows, columns).
        """
        wanted = [layer.index for layer in self.context.layers if replacing.stands_for(layer, BoxHead)]
        wanted = wanted or [self.output.index]
        outputs = self.run(images, wanted)
        return tuple(outputs[index] for index in wanted)

    def layer_outputs(self, images: Tensor) -> list[Tensor]:
        """Run the network and keep every output.

        Args:
            images: (N, C, H, W).

        Returns:
            One (N, channels, rows, columns) tensor for each layer, as Darknet's. Heads are activated.
        """
        outputs = self.run(images, range(len(self.layers)))
        return [outputs[index] for index in range(len(self.layers))]

    def head_inputs(self, images: Tensor) -> list[Tensor]:
        """Return what each detection head receives for (N, C, H, W) images, in float32."""
        self.require_decodable()
        return self._inputs_of(self.box_heads, images)

    def decode(self, images: Tensor) -> Predictions:
        """Run a detector, and decode all its heads. No threshold or NMS is applied.

        Args:
            images: (N, C, H, W).

        Returns:
            `boxes` (N, P, 4) as centre x, centre y, width and height relative to the input, `scores` (N, P, classes)
            and `objectness` (N, P), where P counts the predictors of all heads.
        """
        inputs = self.head_inputs(images)
        heads = self.box_heads
        self._require_same_classes()
        size = (images.shape[3], images.shape[2])
        with torch.autocast(images.device.type, enabled=False):
            parts = [head.decode(x, size) for head, x in zip(heads, inputs)]
        if len(parts) == 1:
            return parts[0]
        return Predictions(*(torch.cat(tensors, 1) for tensors in zip(*parts)))

    def classify(self, images: Tensor) -> Tensor:
        """Run a classifier.

        Args:
            images: (N, C, H, W).

        Returns:
            (N, classes) probabilities in float32. Those of a WordTree are absolute, not conditional on the parent.
        """
        output = self.output
        probabilities = self.run(images, [output.index])[output.index].float().flatten(1)
        if isinstance(output, Softmax) and output.tree:
            return output.tree.absolute(probabilities)
        return probabilities

    def predict(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return what an engine computes: `classify`, or `decode`, but with a WordTree's logits left as they are."""
        self.require_predictable()
        if not self.box_heads:
            return (self.classify(images),)
        head = self.box_heads[0]
        if isinstance(head, Region) and head.tree:
            return head.locate(self.head_inputs(images)[0])
        return self.decode(images)

    def require_predictable(self) -> None:
        """Raise the `DarknetError` that `predict` would raise for this cfg, without running it."""
        self.require_decodable()
        heads = self.box_heads
        if len(heads) > 1:
            if any(isinstance(head, Region) and head.tree for head in heads):
                raise heads[0].error("a network with a tree can have only one head.")
            self._require_same_classes()

    def _require_same_classes(self) -> None:
        if len({head.classes for head in self.box_heads}) != 1:
            raise DarknetError(f"{self.config.path}: detection needs heads, and they must agree on classes.")

    def run(self, images: Tensor, wanted: Collection[int]) -> dict[int, Tensor]:
        """Return the outputs of the `wanted` layers, by number. Layers that none of them needs are not run."""
        self._check_images(images)
        return execution.run(self.context, images, wanted)

    def _inputs_of(self, heads: Sequence[Head], images: Tensor) -> list[Tensor]:
        """What these heads receive, in float32. A head itself is run only if it has hooks, for their sake."""
        received: dict[int, Tensor] = {}

        def note_input(head: Head, inputs: tuple[Tensor, ...]) -> None:
            received[head.index] = inputs[0]  # as the user's own pre-hooks left it

        hooked = [head for head in heads if has_hooks(head)]
        with ExitStack() as handles:
            for head in hooked:
                handles.enter_context(head.register_forward_pre_hook(note_input))
            outputs = self.run(images, [head.index - 1 for head in heads] + [head.index for head in hooked])
        inputs = [received.get(head.index, outputs[head.index - 1]).float() for head in heads]
        if replacing.has_plain_modules(self.context.layers):
            replacing.check_head_inputs(heads, inputs)
        return inputs

    def require_decodable(self) -> None:
        """Raise a `DarknetError` if a detection head was replaced by a module that cannot decode boxes."""
        replacing.require_heads(self.context.layers, BoxHead)

    def check_size(self, width: int, height: int) -> None:
        """Raise a `DarknetError` if some layer cannot take images of this size."""
        context = self.context
        image = Shape(self.options.channels, height, width)
        if image in context.valid_inputs or replacing.has_plain_modules(context.layers):
            return
        shapes = {-1: image}
        for layer in context.layers:
            shapes[layer.index] = layer.checked_shape(*(shapes[source] for source in layer.sources))
        context.valid_inputs.add(image)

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

    def loss(self, images: Tensor, truths: Tensor) -> Tensor:
        """Compute Darknet's loss. Advance `seen` first.

        Args:
            images: (N, C, H, W).
            truths: (T, 6) rows of image number, class, and the centre x, centre y, width and height relative to the
                image. An all-zero box gives the whole image that class. A classifier takes a seventh column of
                weights, for mixed images. Leave them on the CPU, so that a GPU never has to wait.

        Returns:
            A scalar. Its value is the loss that Darknet logs, and its gradient is Darknet's −δ, both per image.
        """
        self.require_trainable()
        context = self.context
        heads = [head for head in self.heads if head.has_loss]
        classes = min(head.classes for head in heads)
        box_classes = min(head.box_classes for head in heads)
        targets = split(truths, images, classes, box_classes)

        delta_scale = torch.ones((), device=images.device)
        context.delta_scale = delta_scale
        try:
            inputs = self._inputs_of(heads, images)
        finally:
            context.delta_scale = None
        with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
            lessons = [head.lesson(x, targets) for head, x in zip(heads, inputs)]
            value = torch.stack([lesson.cost for lesson in lessons]).mean() / len(images)
        self.stats = [(head, lesson.stats) for head, lesson in zip(heads, lessons)]

        # A loss behind stopbackward still has a backward, which changes nothing.
        blocked = execution.blocked(context)
        inputs = [x.detach().requires_grad_() if head.index in blocked else x for head, x in zip(heads, inputs)]
        loss = as_loss(value, delta_scale, [lesson.delta for lesson in lessons], inputs)
        if loss.requires_grad and not self.trained_fit:
            if self.training:
                self._record_training()
            else:  # measuring a validation loss must not change the fit, but fine-tuning in eval mode does
                loss.register_hook(lambda _: self._record_training())
        return loss

    def _record_training(self) -> None:
        """Set `trained_fit`, unless the user has, or no weight can change."""
        if not self.trained_fit and any(parameter.requires_grad for parameter in self.parameters()):
            self.trained_fit = self.training_fit

    def require_trainable(self) -> None:
        """Raise a `DarknetError` if `loss` cannot be computed for this network."""
        self._require_unfolded()
        for section in self.config.sections:
            section.require_trainable()
        replacing.require_heads(self.context.layers, Head)
        if not any(head.has_loss for head in self.heads):
            raise DarknetError(f"{self.config.path}: no section has a loss. End it with a head, such as [softmax].")

    @property
    def training_fit(self) -> Fit:
        """The fit that Darknet's augmentation for this network prepares it for."""
        stretches = self.fit_rule.yolov1 or not self.dialect.pastes_images
        return "stretch" if stretches and not self.options.letter_box else "letterbox"
