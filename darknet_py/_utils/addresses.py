"""Telling a stream's address from a path, and showing one without the credentials that it may hold."""

import re
from collections.abc import Iterable
from pathlib import PurePath
from urllib.parse import quote

# One slash will do, since `Path` folds two into one. A scheme has three letters at least, so C:/ is no address.
ADDRESS = re.compile(r"""[\s"']*(?!file:)([a-z][a-z0-9+]{2,}):[/\\]{1,2}(.*?)[\s"']*""", re.IGNORECASE | re.DOTALL)
BROKEN_ADDRESS = re.compile(
    r"""[^/\\]{2}:.*@  # user:password@host, without a scheme
    | \?[\w.-]+=  # a query
    | [&;/](user|username|pass|passwd|password|pwd|token|auth|key)=
    | (?<!file)://  # an address among other words, as in a GStreamer pipeline
    """,
    re.IGNORECASE | re.VERBOSE,
)
HOST = re.compile(r"([\w.-]*|\[[\w:.%]+\])(:\d+)?")
# user:password, and the rest from the host on. With an = in it, the "password" might be a query.
LOGIN = re.compile(r"([^:/?#@\[]+:[^=]*?)@([\w.-]+(:\d+)?(/.*)?)")
SECRET_WORD = re.compile(r"(user(name)?|login|pass(w(or)?d)?|pwd|token|auth|key|secret)s?", re.IGNORECASE)
PLAIN_SEGMENT = re.compile(r"[\w.-]*")
RANDOM_SEGMENT = re.compile(r"[^\W_]{14}|\A[\w-]{19,}\Z")  # as long as the keys that some cameras put in a path
# The only parameters that are shown. They tell the cameras of one recorder apart.
HARMLESS_PARAMETER = re.compile(r"(channel|chn?|subtype|stream|camera|cam|profile)=\d{1,4}", re.IGNORECASE)
HIDDEN = "***"


def as_address(text: str) -> str | None:
    """The address that `text` spells, as FFmpeg takes it. None if it is a path."""
    match = ADDRESS.fullmatch(text)
    return f"{match[1].lower()}://{_with_escaped_password(match[2])}" if match else None


def _with_escaped_password(rest: str) -> str:
    """Escape a password's /, ? and #, where they cannot be the end of a host. `rest` is what follows the scheme."""
    login = LOGIN.fullmatch(rest)
    authority = re.split(r"[/?]", rest)[0]
    host = authority.rpartition("@")[2]
    is_sound = host and HOST.fullmatch(host) and "#" not in authority
    if is_sound or not login:
        return rest
    escaped = re.sub(r"[/?#]", lambda mark: quote(mark[0], safe=""), login[1])
    return f"{escaped}@{login[2]}"


def public_name(text: str) -> str:
    """An address with only those parts that are known to be harmless. A path is returned as it is.

    Cameras take credentials before the host, in the query and in the path, under names of their own. So nothing
    here looks for a password: whatever is not plainly something else is left out.
    """
    match = ADDRESS.fullmatch(text)
    if not match:
        return f"an address ({HIDDEN})" if BROKEN_ADDRESS.search(text) else text
    scheme = match[1].lower()
    rest = match[2]
    authority = re.split(r"[/?#;&\\]", rest)[0]
    rest = rest.removeprefix(authority)
    host = authority.rpartition("@")[2]
    if "@" in rest or not HOST.fullmatch(host):  # a password with a / or an @ in it: any part may be a piece of it
        return f"{scheme}://{HIDDEN}"
    path, _, query = rest.partition("?")
    kept = "&".join(filter(HARMLESS_PARAMETER.fullmatch, query.split("&")))
    shown = f"{scheme}://{host}{_public_path(path, scheme)}"
    return f"{shown}?{kept}" if kept else shown


def hide_credentials(message: str, words: Iterable[str]) -> str:
    """A message in which each of `words` that it quotes, as typed or as a path, has its `public_name`."""
    for word in words:
        name = public_name(word)
        if name != word:
            for spelling in (word, repr(word)[1:-1], str(PurePath(word)), word.strip(" \"'")):
                message = message.replace(spelling, name)
    return message


def _public_path(path: str, scheme: str) -> str:
    """A path up to the first of its parts that may be a credential."""
    shown: list[str] = []
    for segment in path.split("/"):
        is_stream_key = scheme.startswith("rtmp") and len(shown) > 1
        is_plain = PLAIN_SEGMENT.fullmatch(segment) and not RANDOM_SEGMENT.search(segment)
        if is_stream_key or not is_plain or SECRET_WORD.fullmatch(segment):
            return "/".join([*(shown or [""]), HIDDEN])
        shown.append(segment)
    return "/".join(shown)
