"""The [net] section: input size, optimiser, schedule and augmentation."""

from dataclasses import dataclass
from typing import Annotated

from darknet_py._utils import limits
from darknet_py.formats.cfg import Section
from darknet_py.formats.options import (
    AlexeyAB,
    Amount,
    Count,
    Factor,
    OneOf,
    Ours,
    Pjreddie,
    Positive,
    Range,
    Refused,
    Share,
    TrainingOnly,
    Untrainable,
    Unused,
    read_options,
)

Policy = Annotated[str, OneOf(("constant", "step", "steps", "exp", "poly", "random", "sigmoid"), alexeyab=("sgdr",))]
Decay = Annotated[float, Range(0, 0.999999)]


@dataclass(frozen=True)
class NetOptions:
    """The keys of [net], with Darknet's defaults."""

    width: Positive = 0
    height: Positive = 0
    channels: Positive = 0
    letter_box: AlexeyAB[bool] = False
    tile: Ours[Count] = 0  # the width in pixels of the tiles to train and detect on; 0 for whole images
    inputs: Unused[int] = 0
    time_steps: Refused[int] = 1

    batch: TrainingOnly[Annotated[int, Range(1, limits.BATCH)]] = 1
    subdivisions: TrainingOnly[Positive] = 1
    max_batches: TrainingOnly[Count] = 0
    learning_rate: TrainingOnly[Amount] = 0.001
    momentum: TrainingOnly[Decay] = 0.9
    decay: TrainingOnly[Amount] = 0.0001
    adam: TrainingOnly[bool] = False
    B1: TrainingOnly[Decay] = 0.9
    B2: TrainingOnly[Decay] = 0.999
    eps: TrainingOnly[Amount | None] = None  # the dialect's
    clip: Pjreddie[TrainingOnly[Amount]] = 0
    ema_alpha: AlexeyAB[TrainingOnly[Share]] = 0

    policy: TrainingOnly[Policy] = "constant"
    burn_in: TrainingOnly[Count] = 0
    power: TrainingOnly[Amount] = 4
    step: TrainingOnly[Positive] = 1
    scale: TrainingOnly[Amount] = 1
    gamma: TrainingOnly[float] = 1
    steps: TrainingOnly[tuple[int, ...]] = ()
    scales: TrainingOnly[tuple[Amount, ...]] = ()
    learning_rate_min: AlexeyAB[TrainingOnly[Amount]] = 1e-5
    sgdr_cycle: AlexeyAB[TrainingOnly[Positive | None]] = None  # max_batches
    sgdr_mult: AlexeyAB[TrainingOnly[Positive]] = 2

    hue: TrainingOnly[float] = 0
    saturation: TrainingOnly[Factor] = 1
    exposure: TrainingOnly[Factor] = 1
    angle: TrainingOnly[float] = 0
    aspect: TrainingOnly[Factor] = 1
    min_crop: TrainingOnly[Positive | None] = None  # width
    max_crop: TrainingOnly[Positive | None] = None  # twice the width
    min_ratio: Pjreddie[TrainingOnly[Factor | None]] = None
    max_ratio: Pjreddie[TrainingOnly[Factor | None]] = None
    random: Pjreddie[TrainingOnly[bool]] = False
    center: Pjreddie[TrainingOnly[bool]] = False
    flip: AlexeyAB[TrainingOnly[bool]] = True
    blur: AlexeyAB[TrainingOnly[Count]] = 0
    gaussian_noise: AlexeyAB[TrainingOnly[Count]] = 0
    mixup: AlexeyAB[TrainingOnly[Annotated[int, Range(0, 4)]]] = 0
    cutmix: AlexeyAB[TrainingOnly[bool]] = False
    mosaic: AlexeyAB[TrainingOnly[bool]] = False
    mosaic_bound: AlexeyAB[TrainingOnly[bool]] = False
    label_smooth_eps: AlexeyAB[TrainingOnly[Share]] = 0
    resize_step: AlexeyAB[TrainingOnly[Positive]] = 32

    # The keys of the fast recipe
    adamw: Ours[TrainingOnly[bool]] = False
    adamw_decay: Ours[TrainingOnly[Amount]] = 0.05
    bn_momentum: Ours[TrainingOnly[Share]] = 0.01  # the share of each pass in batch norm's rolling statistics
    freeze: Ours[TrainingOnly[bool]] = False
    head_prior: Ours[TrainingOnly[bool | None]] = None  # only in fine-tuning
    photo_side: Ours[TrainingOnly[Count]] = 0  # longer photos are shrunk to this when they are read
    shuffle: Ours[TrainingOnly[bool]] = False

    loss_scale: AlexeyAB[Unused[float]] = 1  # guards float16, which training here does not use
    max_chart_loss: AlexeyAB[Unused[float]] = 20
    optimized_memory: AlexeyAB[Unused[int]] = 0
    workspace_size_limit_MB: AlexeyAB[Unused[int]] = 1024
    use_cuda_graph: AlexeyAB[Unused[int]] = 0
    try_fix_nan: AlexeyAB[Unused[int]] = 0
    augment_speed: AlexeyAB[Unused[int]] = 2
    sequential_subdivisions: AlexeyAB[Unused[int]] = 0
    seq_scales: AlexeyAB[Unused[int]] = 0
    contrastive_jit_flip: AlexeyAB[Unused[int]] = 0
    contrastive_color: AlexeyAB[Unused[int]] = 0

    notruth: Pjreddie[Untrainable[int]] = 0
    track: AlexeyAB[Untrainable[int]] = 0
    dynamic_minibatch: AlexeyAB[Untrainable[int]] = 0
    adversarial_lr: AlexeyAB[Untrainable[float]] = 0
    attention: AlexeyAB[Untrainable[int]] = 0
    contrastive: AlexeyAB[Untrainable[int]] = 0
    unsupervised: AlexeyAB[Untrainable[int]] = 0
    weights_reject_freq: AlexeyAB[Untrainable[int]] = 0
    equidistant_point: AlexeyAB[Untrainable[int]] = 0
    badlabels_rejection_percentage: AlexeyAB[Untrainable[float]] = 0
    num_sigmas_reject_badlabels: AlexeyAB[Untrainable[float]] = 0

    @property
    def kept_side(self) -> int:
        """The longest side at which training keeps a photo, or 0 for its own. Tiles are cut at full size."""
        return 0 if self.tile else self.photo_side

    @property
    def mini_batch(self) -> int:
        """Images in one forward pass."""
        return max(self.batch // self.subdivisions, 1)

    @property
    def images_per_iteration(self) -> int:
        """The batch, less the remainder that subdivisions leave."""
        return self.mini_batch * min(self.subdivisions, self.batch)


def read_net(section: Section) -> NetOptions:
    """The options of a cfg's first section, which must be [net] and give the input's size."""
    if section.name != "net":
        raise section.error(f"a cfg starts with [net], not [{section.name}].")
    net = read_options(NetOptions, section)
    for key, example in (("width", 416), ("height", 416), ("channels", 3)):
        if not getattr(net, key):
            typed = next((name for name in section.entries if name.lower() == key), "")
            remedy = f"Write {typed} in lower case" if typed else f"Add a line such as {key}={example}"
            raise section.error(f"[net] has no {key}. {remedy}.", typed)
    if net.width * net.height * net.channels > limits.LAYER_OUTPUTS:
        raise section.error(f"the input is over the limit of {limits.LAYER_OUTPUTS:,} values.", "width")
    return net
