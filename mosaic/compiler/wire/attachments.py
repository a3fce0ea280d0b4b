"""Which images, sounds and files a provider would refuse: each alone, and all of a request's together."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mosaic.basics.allocator import round_up
from mosaic.compiler import wording
from mosaic.counting.content import decoded, image_size, text_of_file
from mosaic.providers.rules import APIS, ORIGIN, Rules
from mosaic.values.blocks import (
    DETECTED_TYPES,
    MEDIA_KINDS,
    Block,
    detected_type,
    kind_of,
    media_of,
    text_block,
    type_of,
)
from mosaic.values.messages import Message, memoized
from mosaic.values.openai_format import media_block

# Surplus attachments go a quarter of the allowance at a time, since each change loses the provider's cache.
ATTACHMENT_BATCHES = 4

OMITTED = text_block(wording.MEDIA_OMITTED)

_PATCH_PIXELS = 32
_LONGEST_NAME = 100
_ANY_TYPE = "application/octet-stream"


class Attachment(NamedTuple):
    """What providers' rules ask about an image, a sound or a file.

    Sizes are 0 where the data is not inline. `media_type` is what the data shows, if it does, and else its label.
    """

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
        data = media.base64 or ""
        label = media.media_type and media.media_type.lower().replace("/jpg", "/jpeg")
        detected = None
        # People often hard-code one label for all their uploads, which Claude refuses.
        if media.kind == "image" or label in (*DETECTED_TYPES, _ANY_TYPE):  # not a sound: WAV opens as WebP does
            detected = detected_type(data)
        media_type = detected or label

        kind: str = media.kind
        if media_type and media_type.startswith("image/"):
            kind = "image"
        elif media.text:
            kind = "text"

        width = height = 0
        if kind == "image" and data:
            width, height = image_size(decoded(data)) or (0, 0)
        is_remote = not data and (media.url or "").startswith("http")
        is_readable = bool(detected or not data or media_type not in DETECTED_TYPES)
        return cls(kind, media_type, len(data), width, height, is_remote, is_readable)


class _Located(NamedTuple):
    """An attachment, with the index of its message in the request, and its place among that message's blocks."""

    message_index: int
    place: int
    attachment: Attachment


def as_taken(block: Block, message: Message, place: int, rules: Rules) -> Block:
    """The attachment at this place in the message, in a form that the provider takes, or else a marker."""
    media = media_of(block)
    attachment = Attachment.of(block)
    if why_refused(block, message, rules):
        if message.role != "assistant" and (text := text_of_file(media)):
            return text_block(wording.attached_file(media.filename, text))
        return OMITTED

    if attachment.kind == "file" and media.base64 and rules.needs_file_names:
        name = _file_name(media.filename, f"{message.id} {place}")
        if "block_type" in block:
            return {**block, "title": name}
        named = {"type": "file", "base64": media.base64, "mime_type": attachment.media_type, "filename": name}
        return named | _options(block)

    if media.file_id and type_of(block) == "image" and rules.origins == APIS["responses"].origins:
        return {"type": "input_image", "file_id": media.file_id}

    is_image_as_file = attachment.kind == "image" and media.kind == "file"
    has_wrong_label = attachment.media_type != media.media_type or is_image_as_file
    is_mislabelled = media.base64 and media.media_type and has_wrong_label
    is_bare_url = type_of(block) == "image_url" and isinstance(block.get("image_url"), str)
    if is_mislabelled or (is_bare_url and rules.origins is not None):
        kind: Any = attachment.kind
        if rewritten := media_block(media._replace(kind=kind, media_type=attachment.media_type)):
            return {**rewritten, **_options(block)}
    return block


def _options(block: Block) -> dict[str, Any]:
    return {key: block[key] for key in ("cache_control", "citations") if key in block}


def _file_name(given: str | None, place: str) -> str:
    """A plain name that ends in a digest of the file's place in the chat: unique, and the same in every request."""
    words = re.findall("[a-zA-Z0-9]+", given or "")
    name = " ".join(words)[:_LONGEST_NAME].strip() or "file"
    digest = zlib.crc32(place.encode(errors="replace"))
    return f"{name} ({digest:x})"


def why_refused(block: Block, message: Message, rules: Rules) -> str | None:
    """Why the provider would refuse this attachment on its own, in words for the report. None if it is taken."""
    if message.role == "tool" and rules.needs_text_results:
        return "the provider takes only text from a tool"
    kind, media_type, size, width, height, is_remote, _ = Attachment.of(block)
    media = media_of(block)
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
    greatest_size = rules.image_size if kind == "image" else rules.file_size
    if kind == "file":
        greatest_size = min(greatest_size, rules.all_files_size)
    if media_type == "application/pdf":
        greatest_size = min(greatest_size, rules.pdf_size)
    if is_too_wide or size > min(greatest_size, rules.media_size):
        return f"the {kind} is larger than the provider takes"
    return None


def within_limits(
    messages: Sequence[Message], indexes: Iterable[int], rules: Rules, question: Message | None
) -> dict[int, Message]:
    """Replacements for the messages whose attachments are too many for one request. The oldest give way.

    They do so in batches, since each change loses the provider's cache.
    """
    attached = [
        _Located(index, place, attachment)
        for index in indexes
        if messages[index].blocks
        for place, attachment in _attachments(messages[index])
    ]
    if not attached:
        return {}
    images = [part for part in attached if part.attachment.kind == "image"]
    files = [part for part in attached if part.attachment.kind == "file"]
    surplus = _surplus_images(images, rules) + _oldest(files, rules.files)
    surplus += _refused_older(attached, messages, rules, question)
    omitted = {(part.message_index, part.place) for part in surplus}

    for parts, greatest in ((files, rules.all_files_size), (attached, rules.media_size)):
        total_size = 0
        for index, place, attachment in reversed(parts):
            if (index, place) not in omitted:
                total_size += attachment.size
            if total_size > greatest and attachment.size:
                omitted.add((index, place))

    places_by_message: dict[int, list[int]] = {}
    for index, place in sorted(omitted):
        places_by_message.setdefault(index, []).append(place)
    return {index: _without(messages[index], tuple(places)) for index, places in places_by_message.items()}


def _surplus_images(images: list[_Located], rules: Rules) -> list[_Located]:
    """The oldest images beyond the provider's limit, which is lower while any large image is sent."""
    surplus = _oldest(images, rules.images)
    sides = [max(image.attachment.width, image.attachment.height) for image in images]
    large = [number for number, side in enumerate(sides) if side > rules.large_image_pixels]
    if large and large[-1] >= len(surplus):
        # Once the newest large image has gone, the lower limit no longer holds.
        under_lower_limit = _oldest(images, rules.images_if_large)[: large[-1] + 1]
        return max(surplus, under_lower_limit, key=len)
    return surplus


def _refused_older(
    attached: list[_Located], messages: Sequence[Message], rules: Rules, question: Message | None
) -> list[_Located]:
    """The attachments, other than the question's own, that the rules refuse for being older or unreadable."""
    if not (rules.refuses_older_media or rules.refuses_unreadable_media):
        return []
    question_blocks = question.blocks if question else ()
    in_question = {_data_of(block) for block in question_blocks if kind_of(block) in MEDIA_KINDS}
    suspects = (part for part in attached if rules.refuses_older_media or not part.attachment.is_readable)
    return [part for part in suspects if _data_of(messages[part.message_index].blocks[part.place]) not in in_question]


def _data_of(block: Block) -> str | None:
    media = media_of(block)
    return media.base64 or media.url or media.file_id


def _oldest(parts: list[_Located], most: int) -> list[_Located]:
    """The attachments beyond the newest `most`, rounded up to a batch that spares the newest message with any."""
    surplus = len(parts) - most
    if surplus <= 0:
        return []
    batch = max(most // ATTACHMENT_BATCHES, 1)
    in_older_messages = sum(part.message_index < parts[-1].message_index for part in parts)
    return parts[: max(surplus, min(round_up(surplus, batch), in_older_messages))]


def _attachments(message: Message) -> list[tuple[int, Attachment]]:
    def read(_: Message) -> list[tuple[int, Attachment]]:
        return [(n, Attachment.of(block)) for n, block in enumerate(message.blocks) if kind_of(block) in MEDIA_KINDS]

    return memoized(message, Attachment, read)


def _without(message: Message, places: tuple[int, ...]) -> Message:
    blocks = [OMITTED if place in places else block for place, block in enumerate(message.blocks)]
    return memoized(message, ("omitted", places), lambda _: message.replace(content=blocks))
