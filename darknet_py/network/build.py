"""Sections become layers."""

from darknet_py import heads  # noqa: F401 - registers them
from darknet_py.dialect import ALEXEYAB, DIALECTS, Dialect
from darknet_py.errors import DarknetError, did_you_mean, excerpt
from darknet_py.formats.cfg import Config, Section
from darknet_py.formats.net import NetOptions, read_net
from darknet_py.formats.options import keys_only_in
from darknet_py.layers import KINDS, Context
from darknet_py.notices import notice


def check_sections(config: Config) -> None:
    """Refuse, all at once, the sections that are not supported and any text before the first one."""
    problems = {}  # one for each name
    if config.preamble.place.line:
        problems[""] = f"{config.preamble.place}: there is text before the first section. A cfg starts with [net]."
    for section in config.sections[1:]:
        if section.name not in KINDS:
            hint = did_you_mean(section.name, KINDS) or f" The supported ones are {', '.join(sorted(KINDS))}."
            name = excerpt(f"[{section.name}]").strip("'")
            problems.setdefault(section.name, f"{section.place}: the section {name} is not supported.{hint}")
    if len(config.sections) < 2 and config.sections[0].name == "net":
        problems["net"] = f"{config.path}: there is no layer after [net]."
    if problems:
        raise DarknetError("\n".join(list(problems.values())[:10]))


def _schemas(config: Config) -> list[tuple[type, Section]]:
    """Each section, after the dataclass that lists its keys."""
    net, *layers = config.sections
    return [(NetOptions, net), *((KINDS[section.name].Options, section) for section in layers)]


def uses_alexeyab_keys(config: Config) -> bool:
    """Whether the cfg has a section, key or word that only AlexeyAB's fork knows."""
    if any(KINDS[section.name].alexeyab_only for section in config.sections[1:]):
        return True
    return any(keys_only_in(ALEXEYAB.name, schema, section) for schema, section in _schemas(config))


def build(config: Config, dialect: Dialect) -> Context:
    """The layers of a cfg that passed `check_sections`, with their parameters not yet filled."""
    context = Context(read_net(config.sections[0]), dialect)
    for section in config.sections[1:]:
        context.layers.append(KINDS[section.name](section, context))
    context.valid_inputs.add(context.image_shape)
    return context


def tell_remarks(config: Config, dialect: Dialect) -> None:
    """Give the notices that reading left, and name the keys that this dialect's Darknet would have ignored."""
    foreign: dict[str, Section] = {}  # the first section that has each such key
    for schema, section in _schemas(config):
        section.tell()
        for fork in DIALECTS.keys() - {dialect.name}:
            for key in keys_only_in(fork, schema, section):
                foreign.setdefault(key, section)
    for key, section in foreign.items():
        message = f"{key} is applied here, though {dialect.name}'s Darknet does not know it."
        notice(message, "foreign-key", section.entries[key].place)
