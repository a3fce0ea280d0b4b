"""Which images, sounds and files a provider would refuse: each alone, and all of a request's together."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mosaic import tuning
from mosaic.basics.allocator import round_up
from mosaic.compiler import wording
from mosaic.counting.content import decoded, image_size, text_of_file
from mosaic.providers.rules import APIS, ORIGIN, Rules
from mosaic.values.blocks import MEDIA_KINDS, Block, kind_of, media_of, text_block, type_of
from mosaic.values.messages import Message, memoized
from mosaic.values.openai_format import media_block

OMITTED = text_block(wording.MEDIA_OMITTED)

_PATCH_PIXELS, _LONGEST_NAME = 32, 100
_ANY_TYPE = "application/octet-stream"
# How each type's data opens in base64. People often hard-code one label for all their uploads, which Claude refuses.
_OPENINGS = {
    "/9j/": "image/jpeg",
    "iVBORw0KGg": "image/png",
    "R0lGOD": "image/gif",
    "UklGR": "image/webp",
    "JVBER": "application/pdf",
}


class Attachment(NamedTuple):
    """Sizes are 0 where the data is not inline. `media_type` is what the data shows, if it does, and else its label."""

    kind: str
    media_type: str | None
    size: int
    width: int
    height: int
    is_remote: bool
    is_readable: bool

    @classmethod
    def of(cls, block: Block) -> Attachment:
        media = media_of(block)
        data, label = media.base64 or "", media.media_type and media.media_type.lower().replace("/jpg", "/jpeg")
        is_visual = media.kind == "image" or label in (*_OPENINGS.values(), _ANY_TYPE)  # WAV opens as WebP does
        shown = next((name for opening, name in _OPENINGS.items() if is_visual and data.startswith(opening)), None)
        media_type = shown or label
        kind = "image" if (media_type or "").startswith("image/") else "text" if media.text else media.kind
        pixels = image_size(decoded(data)) if kind == "image" and data else None
        is_remote = not data and (media.url or "").startswith("http")
        is_readable = bool(shown or not data or media_type not in _OPENINGS.values())
        return cls(kind, media_type, len(data), *(pixels or (0, 0)), is_remote, is_readable)


def as_taken(block: Block, message: Message, place: int, rules: Rules) -> Block:
    """The attachment at this place in the message, in a form that the provider takes, or else a marker."""
    media, found = media_of(block), Attachment.of(block)
    if why_refused(block, message, rules):
        text = text_of_file(media) if message.role != "assistant" else ""
        return text_block(wording.attached_file(media.filename, text)) if text else OMITTED
    if found.kind == "file" and media.base64 and rules.needs_file_names:
        name = _file_name(media.filename, f"{message.id} {place}")
        named = {"type": "file", "base64": media.base64, "mime_type": found.media_type, "filename": name}
        return {**block, "title": name} if "block_type" in block else named | _options(block)
    if media.file_id and type_of(block) == "image" and rules.origins == APIS["responses"].origins:
        return {"type": "input_image", "file_id": media.file_id}
    is_image_as_file = found.kind == "image" and media.kind == "file"
    is_mislabelled = media.base64 and media.media_type and (found.media_type != media.media_type or is_image_as_file)
    is_bare = isinstance(block.get("image_url"), str) and type_of(block) == "image_url" and rules.origins is not None
    kind: Any = found.kind
    rewritten = (is_mislabelled or is_bare) and media_block(media._replace(kind=kind, media_type=found.media_type))
    return {**rewritten, **_options(block)} if rewritten else block


def _options(block: Block) -> dict[str, Any]:
    return {key: block[key] for key in ("cache_control", "citations") if key in block}


def _file_name(given: str | None, place: str) -> str:
    """With a digest of its place in the chat, so that it is the only one, and the same in every request."""
    words = re.findall("[a-zA-Z0-9]+", given or "")
    return f"{' '.join(words)[:_LONGEST_NAME].strip() or 'file'} ({zlib.crc32(place.encode(errors='replace')):x})"


def why_refused(block: Block, message: Message, rules: Rules) -> str | None:
    if message.role == "tool" and rules.needs_text_results:
        return "the provider takes only text from a tool"
    (kind, media_type, size, width, height, is_remote, _), media = Attachment.of(block), media_of(block)
    if message.role == "assistant" and rules.refuses_reply_media and ORIGIN not in message.native:
        return "the provider takes none from the assistant"
    if media.base64 == "":
        return "it is empty"
    if rules.needs_web_urls and (media.url or "").startswith(("gs://", "s3://")):
        return "the provider cannot read that bucket"
    if kind == "file" and size and media_type and rules.file_types is not None and media_type not in rules.file_types:
        return f"the provider takes no {media_type}"
    if kind == "image" and media.file_id and rules.refuses_image_ids:
        return "the provider takes no image by its id"
    if kind != "text" and rules.media_kinds is not None and kind not in rules.media_kinds:
        return f"the model takes no {kind}"
    if is_remote and (rules.needs_inline_media or (kind == "file" and rules.needs_inline_files)):
        return "the provider takes no URL"
    if kind == "image" and media_type and rules.image_types is not None and media_type not in rules.image_types:
        return f"the provider takes no {media_type}"
    patches = math.ceil(width / _PATCH_PIXELS) * math.ceil(height / _PATCH_PIXELS)
    is_too_wide = max(width, height) > rules.image_pixels or patches > rules.image_patches
    if is_too_wide or size > min(rules.image_size if kind == "image" else rules.file_size, rules.media_size):
        return f"the {kind} is larger than the provider takes"
    return None


def within_limits(
    messages: Sequence[Message], indexes: Iterable[int], rules: Rules, question: Message | None
) -> dict[int, Message]:
    """Replacements for the messages whose attachments are too many for one request. The oldest give way.

    They do so in batches, since each change loses the provider's cache.
    """
    held = [(index, *pair) for index in indexes if messages[index].blocks for pair in _attachments(messages[index])]
    images = [part for part in held if part[2].kind == "image"]
    surplus = _oldest(images, rules.images)
    large = [n for n, (*_, image) in enumerate(images) if max(image.width, image.height) > rules.large_image_pixels]
    if large and large[-1] >= len(surplus):  # the lower limit holds only while such an image is sent
        surplus = max(surplus, _oldest(images, rules.images_if_large)[: large[-1] + 1], key=len)
    surplus += _oldest([part for part in held if part[2].kind == "file"], rules.files)
    if rules.refuses_older_media or rules.refuses_unreadable_media:
        own = {_data_of(block) for block in (question.blocks if question else ()) if kind_of(block) in MEDIA_KINDS}
        suspects = (part for part in held if rules.refuses_older_media or not part[2].is_readable)
        surplus += [part for part in suspects if _data_of(messages[part[0]].blocks[part[1]]) not in own]
    omitted, size = {part[:2] for part in surplus}, 0
    for index, place, attachment in reversed(held):
        size += 0 if (index, place) in omitted else attachment.size
        if size > rules.media_size and attachment.size:
            omitted.add((index, place))
    places: dict[int, list[int]] = {}
    for index, place in sorted(omitted):
        places.setdefault(index, []).append(place)
    return {index: _without(messages[index], tuple(omitted)) for index, omitted in places.items()}


def _data_of(block: Block) -> str | None:
    media = media_of(block)
    return media.base64 or media.url or media.file_id


def _oldest(parts: list[tuple[int, int, Attachment]], most: int) -> list[tuple[int, int, Attachment]]:
    """Those beyond the limit. A batch stops short of the newest message that has any."""
    batch, surplus = max(most // tuning.ATTACHMENT_BATCHES, 1), len(parts) - most
    if surplus <= 0:
        return []
    older = sum(part[0] < parts[-1][0] for part in parts)
    return parts[: max(surplus, min(round_up(surplus, batch), older))]


def _attachments(message: Message) -> list[tuple[int, Attachment]]:
    def read(_: Message) -> list[tuple[int, Attachment]]:
        return [(n, Attachment.of(block)) for n, block in enumerate(message.blocks) if kind_of(block) in MEDIA_KINDS]

    return memoized(message, Attachment, read)


def _without(message: Message, places: tuple[int, ...]) -> Message:
    blocks = [OMITTED if place in places else block for place, block in enumerate(message.blocks)]
    return memoized(message, ("omitted", places), lambda _: message.replace(content=blocks))
