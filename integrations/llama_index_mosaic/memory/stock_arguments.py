"""The arguments of LlamaIndex's own memories, so that changing the class is enough, or the error says what else."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sized
from functools import lru_cache
from typing import Any

from mosaic import InputError

# They tune how a stock memory counts and lays out its history, which Mosaic works out by itself.
_WITHOUT_EFFECT = (
    "chat_history_token_ratio",
    "token_flush_size",
    "insert_method",
    "count_initial_tokens",
    "image_token_size_estimate",
    "audio_token_size_estimate",
    "video_token_size_estimate",
    "document_token_size_estimate",
)
_USE_A_STORE = "Pass store=mosaic.Store('sqlite:///chats.db'), or a PostgreSQL URL, with a session_id."
_REPLACEMENTS = {
    "chat_store": _USE_A_STORE,
    "async_database_uri": _USE_A_STORE,
    "async_engine": _USE_A_STORE,
    "table_name": _USE_A_STORE,
    "db_schema": _USE_A_STORE,
    "chat_store_key": "Pass session_id= instead.",
    "summarize_prompt": "Pass summarizer=, which may be a model or your own function from text to text.",
    "memory_blocks_template": "Pass memory_blocks= alone: each block is sent under its name.",
}


def translated(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords with those of a stock memory replaced or dropped. Raises `InputError` if one cannot be."""
    own: dict[str, Any] = {}
    for name, value in keywords.items():
        if name in _REPLACEMENTS:
            if value is not None:
                raise InputError(f"MosaicMemory has no {name}=. {_REPLACEMENTS[name]}")
        elif name == "tokenizer_fn":
            if value is not None:
                own.setdefault("counter", _counter_of(value))
        elif name not in _WITHOUT_EFFECT:
            own[name] = value
    return own


@lru_cache(maxsize=32)
def _counter_of(tokenize: Callable[[str], Sized]) -> Callable[[str], int]:
    """Return the same counter for the same tokenizer, since a chat's cached counts belong to their counter."""

    def tokenizer_fn(text: str) -> int:
        return len(tokenize(text))

    return tokenizer_fn
