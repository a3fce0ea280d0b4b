"""What a model, or the API that it is reached through, refuses. A request follows the rules of both."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any, Literal

from mosaic.values.blocks import MEDIA_KINDS

Api = Literal["openai", "responses", "anthropic", "bedrock", "gemini", "mistral", "ollama"]

ORIGIN = "origin"
"""The key in a reply's `native` that names the API which it came from."""
NO_ORIGIN = "none"

MOST_MARKERS = 4  # Anthropic's "Prompt caching" page

_MB = 1_000_000
_NO_LIMIT = 1 << 62


@dataclass(frozen=True, slots=True, eq=False)
class Rules:
    """What a request must keep to, for a model or an API. The defaults refuse nothing.

    `call_ids`, `tool_names` and `speaker_names` are patterns, which must all match in full. Sizes are those of base64
    text.
    """

    call_ids: tuple[str, ...] = ()
    tool_names: tuple[str, ...] = ()
    speaker_names: tuple[str, ...] = ()
    needs_object_arguments: bool = False
    may_parse_arguments: bool = False
    """Whether a function's arguments should be a JSON object, since the server behind the name is not known."""
    refuses_extra_fields: bool = False
    """Whether a message may have only the standard fields, and only a tool's message a name."""

    origins: frozenset[str] | None = None
    """The APIs whose reasoning and own blocks it takes back. `NO_ORIGIN` is for plain reasoning from anywhere."""
    refuses_unsigned: bool = False
    refuses_signed: bool = False
    binds_thinking: bool = False
    """Whether a signature holds only while the system text, the tools and the earlier messages are unchanged."""
    refused_keys: tuple[str, ...] = ()
    """Keys of a content block that belong to other providers."""
    refused_types: tuple[str, ...] = ()
    refuses_unknown_blocks: bool = False
    refuses_calls: bool = False
    """Whether calls and results must be sent as text."""

    media_kinds: frozenset[str] | None = None
    image_types: frozenset[str] | None = None
    file_types: frozenset[str] | None = None
    """A text file of another type is sent as its text."""
    needs_inline_media: bool = False
    needs_inline_files: bool = False
    needs_web_urls: bool = False
    refuses_image_ids: bool = False
    refuses_reply_media: bool = False
    refuses_unreadable_media: bool = False
    refuses_older_media: bool = False
    """Neither this nor `refuses_unreadable_media` removes the question's own media: the caller should hear of it."""
    needs_file_names: bool = False
    """Whether each file needs a name of its own, with no dot."""
    needs_text_results: bool = False
    images: int = _NO_LIMIT
    """The most images in a request."""
    images_if_large: int = _NO_LIMIT
    """The most images in a request if one has a side of over `large_image_pixels`."""
    large_image_pixels: int = _NO_LIMIT
    image_pixels: int = _NO_LIMIT
    image_patches: int = _NO_LIMIT
    image_size: int = _NO_LIMIT
    files: int = _NO_LIMIT
    file_size: int = _NO_LIMIT
    pdf_size: int = _NO_LIMIT
    all_files_size: int = _NO_LIMIT
    media_size: int = _NO_LIMIT


@lru_cache(maxsize=256)
def both(one: Rules, other: Rules) -> Rules:
    """The stricter of each rule. The result is the same object each time, since repaired messages are cached by it."""
    return Rules(**{f.name: _stricter(getattr(one, f.name), getattr(other, f.name)) for f in fields(Rules)})


def _stricter(one: Any, other: Any) -> Any:
    if one is None:
        return other
    if other is None:
        return one
    if isinstance(one, bool):
        return one or other
    if isinstance(one, int):
        return min(one, other)
    if isinstance(one, frozenset):  # what is allowed
        return one & other
    return one + other  # what is refused, or patterns to match


def _set_of(*names: str) -> frozenset[str]:
    return frozenset(names)


def _base64_size(size: float) -> int:
    return int(size * 4 / 3)


UNKNOWN = Rules(may_parse_arguments=True)
NO_SIGNED_THINKING = Rules(refuses_signed=True)
BOUND_THINKING = Rules(binds_thinking=True)
NO_CALLS = Rules(refuses_calls=True, refuses_signed=True)
NO_IMAGES = Rules(media_kinds=MEDIA_KINDS - {"image"})
TEXT_RESULTS = Rules(needs_text_results=True)
INLINE_MEDIA = Rules(needs_inline_media=True)
READABLE_MEDIA = Rules(refuses_unreadable_media=True)
NO_OLDER_MEDIA = Rules(refuses_older_media=True)
INLINE_FILES = Rules(needs_inline_files=True)

_PDF = _set_of("application/pdf")
_WORD = "[a-zA-Z0-9_-]"
_WEB_IMAGES = _set_of("image/jpeg", "image/png", "image/gif", "image/webp")

OPEN_MODEL = Rules(needs_object_arguments=True)  # a chat template parses the arguments

# The "Images and vision" and "File inputs" guides, and the API's own error messages for ids and names.
GPT = Rules(
    call_ids=(".{1,40}",),
    tool_names=(f"{_WORD}{{1,64}}",),
    speaker_names=(r"[^\s<|\\/>]+",),
    origins=_set_of("openai", "responses", NO_ORIGIN),
    refused_keys=("cache_control",),
    needs_web_urls=True,
    refuses_reply_media=True,
    media_kinds=_set_of("image", "audio", "file"),
    image_types=_WEB_IMAGES,
    images=1500,
    all_files_size=_base64_size(50 * _MB),
    media_size=512 * _MB,
)
GPT_5_6 = replace(GPT, image_patches=30_000)
GPT_BY_CHAT = Rules(file_types=_PDF)  # Chat Completions; a gateway to other models may take more

# The "Vision" page and the Messages reference. Some models take 600 images. A request may have 32 MB, with its text.
CLAUDE = Rules(
    call_ids=(f"{_WORD}+",),
    tool_names=(f"{_WORD}{{1,128}}",),
    needs_object_arguments=True,
    origins=_set_of("anthropic", "bedrock"),
    refuses_unsigned=True,
    refuses_reply_media=True,
    media_kinds=_set_of("image", "file"),
    image_types=_WEB_IMAGES,
    images=100,
    images_if_large=20,
    large_image_pixels=2000,
    image_pixels=8000,
    image_size=10 * _MB,
    media_size=28 * _MB,
)
CLAUDE_5_1 = replace(CLAUDE, binds_thinking=True)  # the "Preserved thinking" page
CLAUDE_IN_A_CLOUD = Rules(image_size=5 * _MB)  # Bedrock and Vertex, by the "Vision" page

# The "Image understanding" and "File input methods" pages. A request may have 100 MB inline, with its text.
GEMINI = Rules(
    needs_object_arguments=True,
    origins=_set_of("gemini", "openai", NO_ORIGIN),
    image_types=_set_of("image/jpeg", "image/png", "image/webp", "image/heic", "image/heif"),
    images=3600,
    pdf_size=_base64_size(50 * _MB),
    media_size=96 * _MB,
)

# The FAQ of the "Vision" page, and the checks of ids and names in mistral-common.
MISTRAL = replace(
    OPEN_MODEL,
    call_ids=("[a-zA-Z0-9]{9}",),
    refuses_extra_fields=True,
    refuses_signed=True,
    tool_names=(f"{_WORD}{{1,64}}",),
    image_types=_WEB_IMAGES,
    media_kinds=_set_of("image"),
    images=8,
    image_pixels=10_000,
    image_size=10 * _MB,
)

VOXTRAL = replace(MISTRAL, media_kinds=_set_of("audio"))

_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_BEDROCK_BLOCKS = ("cachePoint", "guard_content")
_OWN_BLOCKS = ("search_result", *_BEDROCK_BLOCKS)  # types of block that only Anthropic or Bedrock take
_BEDROCK_DOCUMENTS = _set_of(
    *(f"text/{name}" for name in ("csv", "html", "markdown", "plain")),
    "application/msword",
    "application/vnd.ms-excel",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
)
_PLAIN = Rules(tool_names=(".+",), needs_object_arguments=True, refused_keys=_MARKERS, refused_types=_OWN_BLOCKS)

# From each API's reference, and from what the frameworks' clients for it can convert.
APIS: dict[Api, Rules] = {
    # Gateways that speak Chat Completions pass `cache_control` on to Claude, so only OpenAI's own models refuse it.
    "openai": Rules(
        origins=_set_of("openai"), refused_types=_OWN_BLOCKS, needs_text_results=True, refuses_image_ids=True
    ),
    "responses": Rules(
        origins=_set_of("responses"),
        refused_keys=("cache_control",),
        refused_types=_OWN_BLOCKS,
        media_kinds=_set_of("image", "file"),
    ),
    "anthropic": replace(
        _PLAIN,
        origins=_set_of("anthropic"),
        refused_keys=("prompt_cache_breakpoint",),
        refused_types=_BEDROCK_BLOCKS,
        file_types=_PDF,
        media_kinds=_set_of("image", "file"),
    ),
    # The Converse API's service model, which botocore ships.
    "bedrock": replace(
        _PLAIN,
        call_ids=("[a-zA-Z0-9_.:-]{1,64}",),
        tool_names=(f"{_WORD}{{1,64}}",),
        origins=_set_of("bedrock"),
        refused_types=(),
        media_kinds=_set_of("image", "file", "video"),
        image_types=_WEB_IMAGES,
        images=20,
        image_pixels=8000,
        image_size=_base64_size(3.75 * _MB),
        file_types=_PDF | _BEDROCK_DOCUMENTS,
        needs_file_names=True,
        files=5,
        file_size=_base64_size(4.5 * _MB),
    ),
    "gemini": replace(_PLAIN, origins=_set_of("gemini")),
    "mistral": replace(
        both(_PLAIN, MISTRAL),
        origins=_set_of("mistral"),
        media_kinds=_set_of("image", "audio"),
        needs_text_results=True,
    ),
    "ollama": replace(_PLAIN, origins=_set_of("ollama"), refuses_unknown_blocks=True, media_kinds=_set_of("image")),
}
