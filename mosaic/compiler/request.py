"""What a caller asks the compiler for: the options, a template's frame, and the rest of the request."""

from __future__ import annotations

import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict

from mosaic.errors import BudgetError, InputError
from mosaic.lenses import Lens
from mosaic.providers.profiles import profile_for
from mosaic.providers.rules import UNKNOWN, Rules
from mosaic.values import checks
from mosaic.values.messages import Content, Message
from mosaic.values.slots import Slot
from mosaic.values.times import Zone, zone_named

Share = tuple[float, float]
"""The least and the greatest part of the room that a section gets, each from 0 to 1."""


# Give this to a template as its knowledge variable, and the compiler puts the chunks that fit in its place.
# It is random, so no user's text contains it.
KNOWLEDGE_MARK = f"[knowledge {secrets.token_hex(8)}]"


class OptionKeywords(TypedDict, total=False):
    """Every option but `limit`, for a signature's `**options`."""

    reserve: int
    model: str | None
    counter: Any
    shares: Mapping[str, Share] | None
    recall: bool | Literal["user"]
    embed: Any
    summarizer: Any
    keep_results: Collection[str]
    excerpts: bool
    select_tools: bool | None
    timezone: str | Zone | Slot[Any] | None


@dataclass(frozen=True, slots=True)
class Options:
    """The options of `ContextManager.compile`, checked once so that an adapter can use them for many requests.

    Args:
        limit: The tokens that the request and the reply's reserve may use. An adapter may leave it None, and fill
            it in once it knows its model.
        reserve: Tokens of `limit` to leave free for the reply.
        model: The name of the model, which decides how tokens are counted and which provider's rules apply.
        counter: Your own way to count: a function from text to tokens, or a `MessageCounter`.
        shares: By a section's name, the (least, greatest) part of the room that it gets, each from 0 to 1.
        recall: Whether to bring back old messages that bear on the question. "user" also searches the user's
            other chats.
        embed: An embedding model or function to use in place of the built-in vectors, or False for words alone.
        summarizer: A model, or a function from text to text, that summarizes what leaves the window.
        keep_results: The names of the tools whose results always stay.
        excerpts: Whether a chunk that does not fit may give excerpts. If not, each is sent whole or not at all.
        select_tools: Whether to send only the tools that are likely to be needed. With None, an adapter does so if
            their schemas would take over half of the limit.
        timezone: The user's time zone, or a slot that holds its name, for the dates that a request shows.

    Raises:
        InputError: If an option is not usable.
        BudgetError: If `reserve` leaves nothing of `limit`.
    """

    limit: int | None = None
    reserve: int = 0
    model: str | None = None
    counter: Any = None
    shares: Mapping[str, Share] | None = None
    recall: bool | Literal["user"] = True
    embed: Any = None
    summarizer: Any = None
    keep_results: Collection[str] = ()
    excerpts: bool = True
    select_tools: bool | None = None
    timezone: str | Zone | Slot[Any] | None = None

    def __post_init__(self) -> None:
        checks.whole_number("reserve", self.reserve)
        if self.limit is not None:
            checks.whole_number("limit", self.limit)
            if self.reserve and self.reserve >= self.limit:
                raise BudgetError(
                    f"The reply's reserve of {self.reserve} tokens leaves nothing of the limit of {self.limit}. "
                    "Lower the reserve or raise the limit.",
                    self.limit,
                    {"reserve": self.reserve},
                )
        if self.model is not None:
            checks.name("model", self.model)
        if not isinstance(self.recall, bool) and self.recall != "user":
            raise InputError(f"recall must be True or False, or 'user'. Got {checks.brief(self.recall)}.")
        if not isinstance(self.select_tools, bool | None):
            raise InputError(f"select_tools must be True or False. Got {checks.brief(self.select_tools)}.")
        if not isinstance(self.excerpts, bool):
            raise InputError(f"excerpts must be True or False. Got {checks.brief(self.excerpts)}.")
        if self.embedder is not None:
            checks.model("embed", self.embed, "embed_documents", "get_text_embedding_batch", "encode")
        if self.summarizer is not None:
            checks.model("summarizer", self.summarizer, "invoke", "complete")
        if self.keep_results != ():
            object.__setattr__(self, "keep_results", checks.names("keep_results", self.keep_results))
        if self.timezone is not None:
            _check_timezone(self.timezone)
        if self.shares is not None:
            object.__setattr__(self, "shares", _checked_shares(self.shares))

    @classmethod
    def of(cls, limit: int | None, keywords: Mapping[str, Any]) -> Options:
        """Make options from a function's `**options`.

        Args:
            limit: The limit in tokens, or None if it is not known yet.
            keywords: The other options, by name.

        Returns:
            The checked options.

        Raises:
            InputError: If a name is not that of an option, or a value is not usable.
            BudgetError: If the reserve leaves nothing of `limit`.
        """
        return cls(limit, **checks.known_keys("options of compile", keywords, OptionKeywords.__annotations__))

    @property
    def embedder(self) -> Any:
        """The caller's embedding model, or None if the search is by the built-in vectors or by words alone."""
        return None if isinstance(self.embed, bool) else self.embed

    @property
    def calls_models(self) -> bool:
        """Whether there is an embedder or a summarizer for `prepare` to call."""
        return self.embedder is not None or self.summarizer is not None

    @property
    def usable(self) -> int:
        """The tokens that the request may use: `limit` less `reserve`.

        Raises:
            InputError: If there is no `limit`.
        """
        if self.limit is None:
            raise InputError("The model's context window is not known. Pass limit=, the tokens that a request may use.")
        return self.limit - self.reserve

    def share(self, section: str, default: Share) -> Share:
        """The least and greatest share of the `section`. Its `default` gives way to the shares that were asked for."""
        if not self.shares:
            return default
        if section in self.shares:
            return self.shares[section]
        unclaimed = max(0.0, 1 - sum(least for least, _ in self.shares.values()))
        least, greatest = default
        return min(least, unclaimed), greatest

    def cap(self, section: str, room: int, default: float) -> int:
        """The tokens that the `section` may take: its greatest share of `room`, if given, or else `default`."""
        if self.shares and section in self.shares:
            _, greatest = self.shares[section]
            return int(greatest * room)
        return int(default)


@dataclass(frozen=True, slots=True)
class Frame:
    """What a template puts around a chat. `KNOWLEDGE_MARK` may stand in the text of any of its messages.

    Args:
        before: System text and examples, which come before the chat. All are required.
        question: The question as the template words it. It is sent in place of the chat's own, which recall still
            searches by.
        after: What follows the question: further instructions, or an agent's calls and results so far.
        slots_shown: The names of the slots that the template prints itself, which are not stated again.
        question_follows: Whether the caller appends the question itself. It is then counted but left out, and the
            messages end on a reply.
        whole_chunks: Whether knowledge is sent whole and in order, as far as it fits, since further calls will send
            the rest.
        held_back: Tokens to leave free for what the caller will add.
        replaces_system: Whether the call has brought system text of its own, so that the chat's is not sent.
    """

    before: Sequence[Message] = ()
    question: Message | None = None
    after: Sequence[Message] = ()
    slots_shown: Collection[str] = ()
    question_follows: bool = False
    whole_chunks: bool = False
    held_back: int = 0
    replaces_system: bool = False


NO_FRAME = Frame()


class Request(NamedTuple):
    """All that one compile depends on, beside the chat."""

    lens: Lens
    options: Options
    system: str | None = None
    question: Message | None = None
    tools: Sequence[Mapping[str, Any]] = ()
    response_format: Any = None
    frame: Frame = NO_FRAME
    route: Rules | None = None
    """What the model and its API refuse, where an adapter knows more of them than `options.model` says."""
    drops_stale_thinking: bool = False
    """Whether the provider is told to drop thinking whose signature no longer holds, and not to refuse it."""
    forced_tools: Collection[str] = ()
    """The names of the tools that must be offered, such as one that the model is made to call."""
    selects_tools_if_large: bool = False
    """Whether to choose among tools that would take over half of the limit, if `options.select_tools` does not say."""
    offers_finder: bool = True
    """Whether `find_tools` comes with the tools that are chosen."""

    @property
    def rules(self) -> Rules:
        """What the provider refuses: by the adapter's `route`, or else by the model's name."""
        if self.route:
            return self.route
        if self.options.model:
            return profile_for(self.options.model).rules
        return UNKNOWN

    @classmethod
    def of(
        cls,
        lens: Lens,
        options: Options,
        *,
        system: str | None = None,
        question: Message | Content | None = None,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: Any = None,
        response_format: Any = None,
        frame: Frame = NO_FRAME,
    ) -> Request:
        """A request from the arguments of `ContextManager.compile`. Raises `InputError` if one is not usable."""
        if system is not None:
            checks.text("system", system)
        if question is not None and not isinstance(question, Message):
            question = Message("user", question)
        if question is not None and question.role != "user":
            raise InputError(f"The question must be a user message, not {question.role!r}. Add others to the chat.")
        if tools is not None and not isinstance(tools, list | tuple):
            raise InputError(f"tools must be a list of schemas. Got {checks.brief(tools)}.")
        return cls(
            lens, options, system, question, tools or (), response_format, frame, forced_tools=names_in(tool_choice)
        )


def _check_timezone(timezone: object) -> None:
    if not isinstance(timezone, Slot):
        zone_named("timezone", timezone)
    elif timezone.persistence == "internal":
        raise InputError(
            f"The slot {timezone.name!r} is internal, but requests name their time zone. Give it another persistence."
        )


def names_in(tool_choice: Any) -> tuple[str, ...]:
    """Every text in a `tool_choice` of any provider's form. Those that are tools' names are the forced tools."""
    if isinstance(tool_choice, str):
        return (tool_choice,)
    if isinstance(tool_choice, Mapping):
        return names_in(list(tool_choice.values()))
    if isinstance(tool_choice, list | tuple):
        return tuple(name for part in tool_choice for name in names_in(part))
    return ()


def _checked_shares(shares: Mapping[str, Share]) -> dict[str, Share]:
    from mosaic.compiler.sections import SECTIONS  # they import this module

    checked = {}
    names = [section.name for section in SECTIONS if section.takes_share]
    for section, share in checks.known_keys("shares", shares, names).items():
        pair = [checks.finite_number("A share", part) for part in share] if isinstance(share, tuple | list) else []
        if len(pair) != 2 or not 0 <= pair[0] <= pair[1] <= 1:
            raise InputError(f"The share of {section} must be (least, greatest), from 0 to 1. Got {share!r}.")
        checked[section] = (pair[0], pair[1])
    total = sum(least for least, _ in checked.values())
    if total > 1 + 1e-9:
        raise InputError(f"The least shares add up to {total:g}. Lower them to 1 or less.")
    return checked
