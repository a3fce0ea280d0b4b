"""What each family of models charges for the parts of a request.

Framing and hidden prompts are fitted to recorded requests (`benchmarks.counting`), unless a comment names a source.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args

from mosaic.errors import InputError
from mosaic.values import checks

Vocabulary = Literal["o200k_base", "cl100k_base"]
SchemaStyle = Literal["typescript", "json", "inlined-json"]


@dataclass(frozen=True, slots=True)
class TokenCosts:
    """Costs in tokens, unless named otherwise. The defaults are gpt-4o's.

    Attributes:
        vocabulary: The tiktoken vocabulary that counts text.
        single_digits: Whether each digit is a token.
        margin: What the whole count is multiplied by. It is 1 or more.
        per_request: The framing of a request.
        per_message: The framing of a message.
        per_call: The framing of a call with its result.
        per_argument: The framing of each argument.
        per_parallel_call: The framing of each call that has siblings.
        signature_character: For each character of encrypted reasoning.
        unseen_reasoning: The allowance for a message with calls and no signature.
        keeps_thinking: Whether signed thinking stays in finished turns, whatever is cut before it.
        schema_style: How tools are shown to the model.
        trims_descriptions: Whether the TypeScript form drops indentation and blank lines.
        tool_prompt: The provider's hidden text for tools. The margin adds nothing to it.
        per_tool: The framing of each function.
        builtin_tool: The hidden text for each of the provider's own tools, also without the margin.
        format_prompt: The hidden text for a response format, also without the margin.
        image_base: What an image costs beside its cells.
        image_cell_pixels: The side of an image's square cells.
        image_cell_tokens: What each cell costs.
        image_max_cells: The most cells in an image.
        image_low_cells: The most cells with `detail="low"`, where that differs.
        image_high_cells: The most cells with `detail="high"`, where that differs.
        image_fit_pixels: The size that an image's long side is first scaled down to.
        image_tiled: Whether an image is first scaled to fit 2,048 pixels, with a short side of at most 768.
        image_cropped: Whether an image larger than one cell has cells of two thirds of its short side, as on Gemini 2.
        audio_second: For each second of audio.
        video_second: For each second of video.
        file_page: For each page of a PDF.
        unknown_audio: For audio of unknown length.
        unknown_video: For video of unknown length.
        unknown_file: For a file of unknown length.
    """

    vocabulary: Vocabulary = "o200k_base"
    single_digits: bool = False
    margin: float = 1.0

    per_request: int = 3
    per_message: int = 4
    per_call: int = 5
    per_argument: int = 0
    per_parallel_call: int = 10
    signature_character: float = 0.25
    unseen_reasoning: int = 0
    keeps_thinking: bool = False

    schema_style: SchemaStyle = "typescript"
    trims_descriptions: bool = True
    tool_prompt: int = 9
    per_tool: int = 0
    builtin_tool: int = 1000
    format_prompt: int = 8

    image_base: int = 85
    image_cell_pixels: int = 512
    image_cell_tokens: float = 170
    image_max_cells: int = 8
    image_low_cells: int = 0
    image_high_cells: int = 0
    image_fit_pixels: int = 0
    image_tiled: bool = True
    image_cropped: bool = False

    audio_second: int = 32
    video_second: int = 300
    file_page: int = 1500
    unknown_audio: int = 2000
    unknown_video: int = 10_000
    unknown_file: int = 3000


def _patches(pixels: int, most: int, tokens: float = 1, base: int = 4, **others: Any) -> dict[str, Any]:
    """The figures of a model that counts an image by square patches.

    A patch is `pixels` wide and costs `tokens`. An image costs `base`, and at most `most` patches.
    """
    cells = {"image_cell_pixels": pixels, "image_cell_tokens": tokens, "image_max_cells": most}
    return {"image_base": base, "image_tiled": False, **cells, **others}


DEFAULT = TokenCosts()

# OpenAI. Images: its "Images and vision" guide. Its framing wanders by a few tokens, so named models have some in hand.
_SPARE = 9
GPT_4O = replace(DEFAULT, per_request=3 + _SPARE)
GPT_4O_MINI = replace(GPT_4O, image_base=2833, image_cell_tokens=5667)
GPT_4 = replace(GPT_4O, vocabulary="cl100k_base")
GPT_4_1_MINI = replace(GPT_4O, **_patches(32, 6144, 1.62, image_fit_pixels=2048))
GPT_4_1_NANO = replace(GPT_4_1_MINI, image_cell_tokens=2.46)
O1_MINI = replace(GPT_4O, per_request=10 + _SPARE)
GPT_5 = replace(DEFAULT, per_request=2 + _SPARE, per_call=10, tool_prompt=90, trims_descriptions=False)
O4_MINI = replace(GPT_5, **_patches(32, 6144, 1.72, image_fit_pixels=2048))
GPT_5_MINI = replace(GPT_5, **_patches(32, 2500, 1.2))
GPT_5_NANO = replace(GPT_5_MINI, image_cell_tokens=1.5)
GPT_5_2 = replace(O4_MINI, image_cell_tokens=1.2)
GPT_5_4 = replace(GPT_5_MINI, image_low_cells=(2048 // 32) ** 2)
GPT_5_5 = replace(GPT_5, **_patches(32, 10_000, 1.2, image_low_cells=(512 // 32) ** 2, image_high_cells=2500))
GPT_5_6 = replace(GPT_5_5, image_max_cells=30_000)
GPT_5_6_PRO = replace(GPT_5_6, per_request=1540)  # a request of 27 tokens was reported as 1,549
LATER_GPT = replace(GPT_5_6, margin=1.1)

# cl100k is close to o200k on English, and dearer on other scripts, as most other tokenizers are.
UNKNOWN = TokenCosts(
    vocabulary="cl100k_base",
    single_digits=True,
    margin=1.25,
    per_request=32,
    per_message=5,
    per_call=20,
    per_argument=6,
    schema_style="json",
    tool_prompt=300,
    per_tool=15,
    format_prompt=50,
    **_patches(28, 4784, base=256),
)
GPT_OSS = replace(UNKNOWN, vocabulary="o200k_base", single_digits=False, margin=1.05, per_request=80)
# These models want their thinking back in every turn. Through Anthropic's API it has a signature, which binds nothing.
OPEN_THINKER = replace(UNKNOWN, keeps_thinking=True)
DEEPSEEK = replace(OPEN_THINKER, per_request=64)  # a request of 12 raw tokens was reported as 90
# Recorded traffic showed these hidden tool prompts beyond UNKNOWN's: Cohere 1,016, Nova 2 Lite 476 and Llama 4 286.
COHERE = replace(UNKNOWN, tool_prompt=1400)
LLAMA = replace(UNKNOWN, tool_prompt=650)
# A small image has cost 1,837 on Nova Pro, and the greatest figure in Amazon's Nova user guide is 2,600.
NOVA = replace(UNKNOWN, tool_prompt=850, **_patches(28, 0, base=2600))
# Pixtral's processor config: 16-pixel patches within 1,024 pixels. The base is for the token that ends each row.
MISTRAL = replace(UNKNOWN, **_patches(16, (1024 // 16) ** 2, base=64))

# Anthropic's "Vision" and "Tool use" pages. The tool prompts are those for a forced tool choice, and a request allows
# for the prompt that turns on thinking.
CLAUDE = replace(
    UNKNOWN,
    single_digits=False,
    margin=1.3,
    per_request=28,
    per_message=4,
    per_call=32,
    per_argument=8,
    tool_prompt=590,
    per_tool=4,
    builtin_tool=2000,
    format_prompt=150,
    file_page=3000,
    **_patches(28, 1568),
)
CLAUDE_4_7 = replace(CLAUDE, margin=1.65, tool_prompt=804, format_prompt=200, image_max_cells=4784)
CLAUDE_3 = replace(CLAUDE, tool_prompt=530)
CLAUDE_4 = replace(CLAUDE, tool_prompt=350)
CLAUDE_4_8 = replace(CLAUDE_4_7, tool_prompt=480)

# Images: Google's "Image understanding" and "Media resolution" pages.
GEMINI_2 = TokenCosts(
    single_digits=True,
    margin=1.15,
    per_request=2,
    per_message=2,
    per_call=12,
    per_argument=2,
    per_parallel_call=0,
    signature_character=0,
    schema_style="inlined-json",
    tool_prompt=10,
    per_tool=4,
    builtin_tool=200,
    file_page=600,
    **_patches(384, 256, 258, base=0, image_cropped=True),
)
GEMINI_3 = replace(
    GEMINI_2, signature_character=0.22, unseen_reasoning=250, file_page=1200, **_patches(384, 0, base=1120)
)


def changed(costs: TokenCosts, figures: dict[str, Any]) -> TokenCosts:
    """The costs with a user's figures, checked."""
    kinds = {field.name: field.type for field in fields(TokenCosts)}
    for key, value in figures.items():
        checks.one_of("model figure", key, kinds)
        _check_figure(key, kinds[key], value)
    return replace(costs, **figures)


def _check_figure(key: str, kind: object, value: object) -> None:
    """Refuse a value that does not suit a field of `TokenCosts`. `kind` is the field's annotation, as text."""
    least = 1 if key in ("margin", "image_cell_pixels") else 0
    if kind == "int":
        checks.whole_number(key, value, least)
    elif kind == "float":
        if checks.finite_number(key, value) < least:
            raise InputError(f"{key} must be {least} or more. Got {value}.")
    elif kind == "bool":
        if not isinstance(value, bool):
            raise InputError(f"{key} must be True or False. Got {checks.brief(value)}.")
    elif key == "vocabulary":
        checks.one_of(key, value, get_args(Vocabulary))
    else:
        checks.one_of(key, value, get_args(SchemaStyle))
