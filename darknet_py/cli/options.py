"""The flags that several commands share, and the click classes that give them Darknet's manners."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from darknet_py._utils.addresses import hide_credentials, public_name
from darknet_py.cli.darknet_flags import IGNORED, UNSUPPORTED
from darknet_py.errors import DarknetError, did_you_mean
from darknet_py.notices import notice

Decorator = Callable[[Any], Any]

SMALLEST_TILE = 32  # pixels. A smaller number after --tile is a camera's.


class Command(click.Command):
    """Takes flags as Darknet's users type them, and keeps the credentials in an address out of its errors."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["words"] = list(args)
        with _without_credentials(args):
            return super().parse_args(ctx, self._checked(ctx, args))

    def invoke(self, ctx: click.Context) -> Any:
        with _without_credentials(ctx.meta["words"]):
            return super().invoke(ctx)

    def _checked(self, ctx: click.Context, args: list[str]) -> list[str]:
        """The words for click. It would take a wrong single-dash flag apart into letters, so that is named here."""
        flags = {flag: param for param in self.get_params(ctx) for flag in (*param.opts, *param.secondary_opts)}
        rest = deque(args)
        kept = []
        while rest and rest[0] != "--":
            word = rest.popleft()
            flag = word.partition("=")[0]
            if not flag.startswith("-") or len(flag) < 2 or flag[1].isdigit():
                kept.append(word)
            elif flag not in flags:
                _leave_out(ctx, flag, flags)
                if flag == word and IGNORED[flag] and rest:
                    rest.popleft()
            elif word == "--tile" and flags[flag].callback is _tile:
                has_size = bool(rest) and rest[0].isdecimal() and int(rest[0]) >= SMALLEST_TILE
                kept.append(f"--tile={rest.popleft() if has_size else 0}")
            elif word == "-h" and not rest:  # with a number, it is pjreddie's camera height
                kept.append("--help")
            else:
                kept.append(word)
                value_follows = flag == word and not getattr(flags[flag], "is_flag", False)
                if value_follows and rest:
                    kept.append(rest.popleft())
        return [*kept, *rest]


def _leave_out(ctx: click.Context, flag: str, known: Iterable[str]) -> None:
    """Give a notice for a flag that the command can do without, and refuse any other."""
    if flag in IGNORED:
        notice(f"Darknet's flag {flag} does nothing in this command, and changes no result.", "ignored-flag")
    elif flag in UNSUPPORTED:
        raise click.UsageError(f"Darknet's flag {flag} is not supported. {UNSUPPORTED[flag]}", ctx)
    else:
        hint = did_you_mean(flag, (name for name in known if name.startswith("-")))
        raise click.UsageError(f"This command does not support the flag {flag}.{hint}", ctx)


@contextmanager
def _without_credentials(words: Sequence[str]) -> Iterator[None]:
    """An address in the wrong place, such as that of the weights, is quoted in an error. Show its public name."""
    words = list(words)
    try:
        yield
    except click.UsageError as error:
        message = error.format_message()
        public = hide_credentials(message, words)
        if public == message:
            raise
        raise click.UsageError(public, error.ctx) from None
    except DarknetError as error:
        error.args = (hide_credentials(str(error.args[0]), words),)  # not str(error), to which a subclass may add
        raise


class Group(click.Group):
    """Loads each command from its module when it is asked for. `homes` maps a name to "module:attribute"."""

    def __init__(self, name: str, homes: dict[str, str], help: str, epilog: str | None = None) -> None:
        super().__init__(
            name,
            help=help,
            epilog=epilog,
            context_settings={"max_content_width": 120, "help_option_names": ["--help", "-h"]},
        )
        self.homes = homes

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.homes)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.homes:
            return None
        module, _, attribute = self.homes[cmd_name].partition(":")
        return getattr(import_module(f"darknet_py.cli.{module}"), attribute)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Darknet takes flags anywhere, and scripts put them before the command.
        name = next((word for word in args if word in self.homes), None)
        if name and args[0].startswith("-"):
            position = args.index(name)
            args = [name, *args[:position], *args[position + 1 :]]
        if args[:1] == ["help"]:
            args = [*args[1:], "--help"]
        if args and not args[0].startswith("-") and args[0] not in self.homes:
            hint = did_you_mean(args[0], self.homes) or f" The commands are {', '.join(self.homes)}."
            raise click.UsageError(f"There is no command '{public_name(args[0])}'.{hint}", ctx)
        return super().parse_args(ctx, args)


def command(*examples: str) -> Decorator:
    """A command whose help ends with examples to paste, each given without the program's name."""
    return click.command(cls=Command, epilog=examples_text(*examples))


def examples_text(*examples: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  darknet-py {example}" for example in examples)


def together(*decorators: Decorator) -> Decorator:
    """Several options as one decorator. The help lists them in this order."""

    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _overrides(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    overrides = {}
    for text in values:
        key, equals, value = text.partition("=")
        if not equals:
            raise click.BadParameter(f"write section.key=value, as in net.max_batches=500, not '{text}'.")
        overrides[key.strip()] = value
    return overrides


def output(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    """A callback for a path that is written to. It undoes a shell's spelling, and keeps the slash of a folder."""
    from darknet_py.formats.paths import output_path

    if not name:
        return name
    ending = "/" if name.endswith(("/", "\\")) else ""
    return f"{output_path(name)}{ending}"


def _limit_opencv(ctx: click.Context, param: click.Parameter, threads: int | None) -> int | None:
    """OpenCV has one number of threads for the whole process, so a command may set it where the library may not."""
    import cv2

    from darknet_py.inference.threads import thread_limit

    limit = thread_limit(threads)
    if limit:
        before = cv2.getNumThreads()
        ctx.call_on_close(lambda: cv2.setNumThreads(before))
        cv2.setNumThreads(min(limit, before))
    return threads


def _tile(ctx: click.Context, param: click.Parameter, side: int | None) -> bool | int:
    """The `tile` keyword. `Command` passes 0 for the flag without a size."""
    return False if side is None else side or True


def _gpu_device(index: int) -> str | None:
    """The device that Darknet's `-i` names. 0 is its default, so that leaves the choice to us."""
    if index < 0:
        return "cpu"
    return f"cuda:{index}" if index else None


def _alias(name: str, meaning: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], None]:
    """A callback for a Darknet flag that stands for a value of one of ours."""

    def callback(ctx: click.Context, param: click.Parameter, value: Any) -> None:
        if value is not None and value is not False:
            ctx.meta[name] = meaning(value)

    return callback


def _or_alias(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
    """A callback for one of our options: its own value, or else what a Darknet flag gave through `_alias`."""
    return ctx.meta.get(param.name or "") if value is None else value


_alias_flag: dict[str, Any] = {"expose_value": False, "is_eager": True}
SHARE = click.FloatRange(0, 1)

# Each of these gives keyword arguments that Network.from_cfg, Detector and Classifier take under the same names.
network_options = together(
    click.option(
        "--dialect",
        type=click.Choice(["pjreddie", "alexeyab"]),
        help="Whose rules to follow [default: from the files].",
    ),
    click.option(
        "--set",
        "overrides",
        multiple=True,
        callback=_overrides,
        metavar="SECTION.KEY=VALUE",
        help="Override a cfg key.",
    ),
)
device_options = together(
    click.option("--device", callback=_or_alias, help="cpu, cuda, cuda:N or mps [default: the best there is]."),
    click.option(
        "-i",
        type=int,
        callback=_alias("device", _gpu_device),
        help="Use this GPU. 0, Darknet's default, is ours too.",
        **_alias_flag,
    ),
    click.option(
        "-nogpu", is_flag=True, callback=_alias("device", lambda _: "cpu"), help="Use the CPU.", **_alias_flag
    ),
)
fit_options = together(
    click.option(
        "--fit",
        callback=_or_alias,
        help="stretch or letterbox; for classifiers also crop or square [default: as trained].",
    ),
    click.option(
        "-letter_box",
        is_flag=True,
        callback=_alias("fit", lambda _: "letterbox"),
        help="--fit letterbox.",
        **_alias_flag,
    ),
)
names_option = click.option("--names", metavar="FILE", help="Class names, one a line.")
model_options = together(
    names_option,
    fit_options,
    click.option("--precision", type=click.Choice(["fp32", "bf16", "fp16", "int8"]), help="[default: fp32]"),
    click.option("--calibration", metavar="SOURCE", help="Typical images, for int8."),
    click.option("--engine", type=click.Choice(["openvino", "torch"]), help="[default: the fastest on the device]"),
    click.option(
        "--threads",
        type=click.IntRange(1),
        callback=_limit_opencv,
        metavar="N",
        help="The most CPU threads to compute on [default: OMP_NUM_THREADS, or all cores].",
    ),
    device_options,
    network_options,
)
dont_show_option = click.option(
    "-dont_show", is_flag=True, expose_value=False, help="Accepted: this command opens no window."
)
tile_option = click.option(
    "--tile",
    type=click.IntRange(0),
    callback=_tile,
    metavar="[PIXELS]",
    help="Look for small objects in overlapping tiles, of this side if one is given.",
)
seed_option = click.option("--seed", type=click.IntRange(0), help="Make the run repeatable.")


def names_from(data: Any, model: dict[str, Any]) -> dict[str, Any]:
    """`model_options` with the names of a .data file, unless --names was given."""
    from darknet_py.official import data_file

    key = "names" if data.names else "labels"
    if model["names"] is not None or not getattr(data, key):
        return model
    return model | {"names": data_file(data, key)}
