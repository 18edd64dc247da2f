"""Write docs/sections.md from the classes that read cfg and .data files: `python tools/sections.py`."""

import inspect
from collections.abc import Iterable, Sequence
from pathlib import Path

from darknet_py import heads  # noqa: F401 - registers them
from darknet_py._utils.files import write_text
from darknet_py.dialect import ALEXEYAB, PJREDDIE
from darknet_py.formats.cfg import ALIASES
from darknet_py.formats.data import DataOptions
from darknet_py.formats.net import NetOptions
from darknet_py.formats.options import Key, Range, keys
from darknet_py.layers import KINDS, Layer, activations

PAGE = Path(__file__).resolve().parents[1] / "docs/sections.md"
FORKS = {"pjreddie": "pjreddie", "alexeyab": "AlexeyAB", "ours": "neither"}
SUPPORT = {"unused": "unused", "refused": "refused", "untrainable": "refused in training", "training": "training only"}
KIND_NAMES = {int: "integer", float: "number", bool: "0 or 1", str: "text", Path: "path"}

# Darknet's sections that have no class here.
ABSENT = {
    "both": ("rnn", "gru", "lstm", "crnn", "normalization", "lrn"),
    "pjreddie": ("deconvolutional", "deconv", "logistic", "l2norm", "iseg"),
    "AlexeyAB": ("conv_lstm", "history", "contrastive", "implicit"),
}
REQUIRED = {"width", "height", "channels", "layers", "from_"}
# The defaults that a schema leaves empty, since they depend on something else.
DERIVED = {
    "size": "`stride`",
    "padding": "`size` − 1",
    "stride_x": "`stride`",
    "stride_y": "`stride`",
    "min_crop": "`width`",
    "max_crop": "2 × `width`",
    "sgdr_cycle": "`max_batches`",
    "anchors": "0.5 each",
    "head_prior": "1 when training starts from weights, and else 0",
    "mask": "all anchors",
    "saveweights": "1000, or 10000 if `max_batches` is at least that",
} | {
    key: f"{getattr(PJREDDIE, field):g} (pjreddie), {getattr(ALEXEYAB, field):g} (AlexeyAB)"
    for key, field in (("eps", "adam_eps"), ("probability", "dropout"), ("iou_normalizer", "iou_normalizer"))
}

INTRODUCTION = """\
# Sections and keys

Every section, key and activation that a cfg or `.data` file can hold. [Files](files.md) describes the syntax.
`python tools/sections.py` writes this page from the code, so do not edit it.

| Support | Meaning |
|---|---|
| implemented | It does what it does in Darknet |
| training only | It does so too. Only training uses it, so a bad value stops training, but not detection. |
| unused | It is accepted, and no result here depends on it |
| refused | Any value but the default is an error |
| refused in training | It changes only training, where any value but the default is an error |

The fork column says which Darknet reads a key. A section, key or word that only AlexeyAB's has puts the network in
that dialect. Keys that neither reads are [the fast recipe's](training.md#the-recipes-keys).
A key that is not listed gets a notice and is ignored, as by both Darknets."""


def code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(row)} |" for row in [header, *rows])
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def default(key: Key) -> str:
    if key.name in REQUIRED:
        return "required"
    if key.default in (None, (), ""):
        return DERIVED.get(key.name, "none")
    return key.default if key.kind is str else f"{key.default:g}"


def values(key: Key) -> str:
    if key.name == "activation":
        return "an [activation](#activations)"
    if key.words:
        return code(key.words.common) + (f"; AlexeyAB: {code(key.words.alexeyab)}" if key.words.alexeyab else "")
    bounds = "".join(f", {mark}" for mark in key.marks if isinstance(mark, Range))
    return f"list of {KIND_NAMES[key.kind]}s{bounds}" if key.many else KIND_NAMES[key.kind] + bounds


def key_table(schema: type, fork: str = "both", leave_out: Iterable[Key] = ()) -> str:
    def marked(key: Key, meanings: dict[str, str], otherwise: str) -> str:
        return next((meaning for mark, meaning in meanings.items() if mark in key.marks), otherwise)

    rows = [
        (f"`{name}`", values(key), default(key), marked(key, FORKS, fork), marked(key, SUPPORT, "implemented"))
        for name, key in keys(schema).items()
        if key not in leave_out
    ]
    return table(("Key", "Values", "Default", "Fork", "Support"), rows) if rows else "It has no keys of its own."


def section(name: str, summary: str, keys_table: str) -> str:
    aliases = code(f"[{alias}]" for alias, meaning in ALIASES.items() if meaning == name)
    return f"## [{name}]\n\n{summary}{f' Also written {aliases}.' if aliases else ''}\n\n{keys_table}"


def layer_section(name: str, kind: type[Layer]) -> str:
    summary = inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0]
    if kind.alexeyab_only:
        summary += " AlexeyAB only."
    fork = "AlexeyAB" if kind.alexeyab_only else "both"
    return section(name, summary, key_table(kind.Options, fork, keys(Layer.Options).values()))


def page() -> str:
    known = [("both", code(activations.COMMON)), ("AlexeyAB", code(activations.ALEXEYAB_ONLY))]
    ruled = code(name for name, function in activations.ACTIVATIONS.items() if function.rule)
    absent = [(fork, code(f"[{name}]" for name in names if name not in KINDS)) for fork, names in ABSENT.items()]
    parts = [
        INTRODUCTION,
        section("net", "The first section: input size, optimiser, schedule and augmentation.", key_table(NetOptions)),
        f"## Keys of every layer\n\n{key_table(Layer.Options)}",
        *(layer_section(name, KINDS[name]) for name in sorted(KINDS, key=str.lower)),
        f"## Activations\n\n{table(('Fork', 'Activations'), known)}",
        f"`Network.loss` goes back through these by Darknet's own rule, in place of autograd's: {ruled}.",
        f"## Refused sections\n\nA cfg that has one of these is an error.\n\n{table(('Fork', 'Sections'), absent)}",
        f"## .data files\n\n{key_table(DataOptions)}",
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    write_text(PAGE, page())
