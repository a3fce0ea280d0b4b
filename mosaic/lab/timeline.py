"""`replay`: a chat or an agent run, played call by call under one setting."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Unpack

from mosaic.chat.state import Summary
from mosaic.compiler.prompt import Prompt
from mosaic.context.manager import ContextManager
from mosaic.context.requests import CompileKeywords
from mosaic.display.markup import LOOKS, Node
from mosaic.errors import BudgetError, InputError
from mosaic.lab.baselines import observed_calls
from mosaic.lab.billing import Bill
from mosaic.lab.pages import departures
from mosaic.lab.players import Compiler, Sent
from mosaic.lab.prices import PriceList, PricesLike
from mosaic.lab.recording import OnQuestion, Recording
from mosaic.lab.result import Result, money
from mosaic.lab.usage import Observed
from mosaic.lenses import LensLike
from mosaic.values import checks
from mosaic.values.messages import leading_system
from mosaic.values.text import counted

if TYPE_CHECKING:
    from mosaic.lab.plots import Plot


def replay(
    context: ContextManager,
    lens: LensLike | None = None,
    limit: int = 8000,
    *,
    prices: PricesLike | None = None,
    on_question: OnQuestion | None = None,
    **options: Unpack[CompileKeywords],
) -> Replay:
    """Compile the request before each of the chat's replies, as if it had run under this lens and limit.

    No model is called but `embed` and `summarizer`.

    Lasting slots and pins are stated from the start, and the chat's knowledge only in the last turn. With
    `recall="user"`, the user's other chats are searched as they are now.

    Args:
        context: The chat to play. It does not change.
        lens: What the requests may see. The default is everything but internal slots.
        limit: The tokens that each request may use.
        prices: A `Prices`, or a dict with its keys. By default, the list prices of `model` or of the model that the
            chat records, if the `prices` extra is installed. Without any, rows have no cost.
        on_question: A function that gets the chat each time a question is about to be answered, and may add knowledge
            or set slots.
        **options: `model`, `recall`, `summarizer` and the other options of `ContextManager.compile`.

    Returns:
        A `Replay`, with a row for each model call. A call that does not fit has an `error` there.

    Raises:
        InputError: If the chat has no assistant message, or an argument is not usable.
        BudgetError: If no call at all fits the limit.
    """
    recording = Recording(context, on_question)
    if not recording.calls:
        raise InputError("This chat has no assistant message, so it has no model call to replay. Use compile.")
    compiler = Compiler(recording, lens, limit, options)
    bill = Bill(PriceList(prices, options.get("model"), recording.messages))
    return Replay(recording, compiler, bill, observed_calls(recording, lens, options))


class Replay(Result):
    """A chat played call by call, as `replay` returns it. Print it, or show its timeline in a notebook.

    Attributes:
        rows: A dict for each model call: its number (`call`), its `turn`, the index of its reply (`message`), `tokens`,
            `cached`, `billed`, `output`, `cost`, whether the window `moved`, any `error`, and each section's tokens.
            If the chat records usage, `unlogged` is what that shows beyond the sections, such as system text.
        left: When each message left the window for good: by its index in the chat, the first call from which on it
            was not sent whole. It may still be quoted or shortened.
        limit: The tokens that each request could use: the limit, less the reply's reserve.
    """

    def __init__(
        self, recording: Recording, compiler: Compiler, bill: Bill, observed: Sequence[Observed | None]
    ) -> None:
        self._recording = recording
        self._compiler = compiler
        self._summaries: list[Mapping[str, Summary]] = []
        self.rows: list[dict[str, Any]] = []
        self.left: dict[int, int] = {}
        self.limit = compiler.request.options.usable
        self._play(bill, observed)

    def prompt(self, call: int) -> Prompt:
        """Compile the request of one call again. They are not kept, since all of them would take much room.

        Args:
            call: The call's index in `rows`. A negative one counts from the end.

        Returns:
            The call's `Prompt`, with its report.

        Raises:
            InputError: If there is no such call.
            BudgetError: If that call did not fit.
        """
        if not isinstance(call, Integral) or not -len(self.rows) <= call < len(self.rows):
            raise InputError(f"This replay's calls are 0 to {len(self.rows) - 1}. Got {checks.brief(call)}.")
        self._compiler.summaries = self._summaries[call]
        return self._compiler.compile(self._recording.calls[call].state)

    def total(self, column: str) -> Any:
        """Add up one column of `rows`.

        Args:
            column: Any key of a row but "error", such as "cost".

        Returns:
            The sum, in which None counts as 0.

        Raises:
            InputError: If there is no such column.
        """
        checks.one_of("column", column, [name for name in self.rows[0] if name != "error"])
        return sum(row[column] or 0 for row in self.rows)

    def __str__(self) -> str:
        return "\n".join([f"{self._title}: {', '.join(self._facts)}", *self._notes])

    def __repr__(self) -> str:
        return f"<Replay of {self._title}>"

    @property
    def _title(self) -> str:
        return f"{counted(len(self.rows), 'call')} at a limit of {self.limit:,}"

    @property
    def _facts(self) -> list[str]:
        tokens = self.total("tokens")
        return [
            f"{tokens:,} tokens sent",
            f"{self.total('cached') / max(tokens, 1):.0%} cached",
            f"{self.total('billed'):,.0f} billed",
            *([] if self.rows[0]["cost"] is None else [f"cost {money(self.total('cost'))}"]),
            counted(self.total("moved"), "window move"),
        ]

    @property
    def _notes(self) -> list[str]:
        refused = [row for row in self.rows if row["error"]]
        if not refused:
            return []
        return [f"{counted(len(refused), 'call')} did not fit, first call {refused[0]['call']}. {refused[0]['error']}"]

    def _plot(self) -> Plot:
        from mosaic.lab.plots import timeline

        return timeline(self.rows, self.limit, self.prompt)

    def _details(self) -> Node:
        return departures(self.rows, self.left, self._recording.messages)

    def _play(self, bill: Bill, observed: Sequence[Observed | None]) -> None:
        whole: set[int] = set()
        seen = len(leading_system(self._recording.messages))
        sections: list[dict[str, int]] = []
        errors: list[BudgetError] = []
        for call, (state, reply) in enumerate(self._recording.calls):
            row: dict[str, Any] = {"call": call, "turn": state.turn, "message": state.messages.end}
            try:
                prompt = self._compiler.compile(state)
            except BudgetError as error:
                errors.append(error)
                sections.append({})
                row |= bill.nothing._asdict() | {"moved": False, "error": str(error)}
            else:
                before = whole
                whole = prompt._plan.shown_whole()
                new = range(seen, state.messages.end)
                seen = state.messages.end
                self._note_leaving(call, before.union(new) - whole, whole - before)
                sections.append(prompt._layout.section_tokens)
                charge = bill.charge(Sent.of(prompt), reply, observed[call])
                row |= charge._asdict() | {"moved": not before <= whole, "error": None}
                if observed[call]:
                    sections[-1] = sections[-1] | {"unlogged": charge.tokens - prompt.tokens}
            self.rows.append(row)
            self._summaries.append(self._compiler.summaries)
        if len(errors) == len(self.rows):
            raise errors[0]
        used = [name for name in ("unlogged", *LOOKS) if any(name in tokens for tokens in sections)]
        for row, tokens in zip(self.rows, sections, strict=True):
            row |= {name: tokens.get(name, 0) for name in used}
        self.left = dict(sorted(self.left.items()))

    def _note_leaving(self, call: int, gone: set[int], back: set[int]) -> None:
        self.left |= dict.fromkeys(gone, call)
        for position in back:
            self.left.pop(position, None)
