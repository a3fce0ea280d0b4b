"""Renewing the running summary when the window has moved."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from mosaic.basics.flows import Io
from mosaic.chat.history import DIGEST_MODULUS
from mosaic.chat.state import Summary
from mosaic.compiler import wording
from mosaic.compiler.history.summary import is_usable, selection_digest, summary_key, usable_summary
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.plan import Plan
from mosaic.compiler.sections.history import HistorySection
from mosaic.compiler.sections.question import QuestionSection
from mosaic.compiler.sections.tool_loop import ToolLoopSection
from mosaic.compiler.shorten import cut_to_fit
from mosaic.compiler.wire.repair import Entry
from mosaic.cutting.passages import passages
from mosaic.preparation.calls import ask_for_text
from mosaic.values import checks
from mosaic.values.times import Zone, day_sent

# With room for fewer tokens, which hold no sentence, no summary is made.
SMALLEST_SUMMARY = 24
# The tokens of chat in one request to the summarizer. A summary of more loses detail.
LEAST_PIECE_TOKENS = 256
MOST_PIECE_TOKENS = 8000
# The summarizer is asked for fewer words than English's 0.75 a token, since models overrun.
SUMMARY_WORDS_PER_TOKEN = 0.55

# A reply of fewer characters does not replace a summary that is ten times as long.
_SHORTEST_RENEWAL = 20
_FAILURE = re.compile(
    r"\W*(?:\w*(?:error|exception)\W*(?:code|\d{3}|[:{])|an? (?:\w+ )?error (?:has )?occurred"
    r"|traceback|something went wrong"
    r"|(?:http\W*)?[45]\d\d\W+(?:bad|internal|service|too many|unauth)"
    r"|(?:internal server|api) error|rate limit (?:exc|rea)"
    r"|(?:request |connection )timed out|service unavailable|<!doctype|<html"
    r"|(?:I(?:'m| am) |so )?sorry\b|I apologi[sz]e|as an ai\b"
    r"|(?:unfortunately, )?I(?: can ?not| can't| won't|(?:'m| am) (?:not able|unable))"
    r"|lo siento|no puedo|desculpe|não posso|je suis désolé|je ne peux pas"
    r"|es tut mir leid|извините|抱歉|对不起|申し訳)",
    re.IGNORECASE,
)
_NON_ANSWERS = ("", "na", "none", "null", "nothing", "nosummary")


@dataclass
class _Progress:
    """What a failed renewal leaves for the next one. It is not stored, so that a failure changes nothing."""

    summary: Summary | None = None
    """The summary as far as the renewal got."""
    attempt: tuple[int, int] | None = None
    """Which question the latest renewal was for, and the position that it was to reach."""


def renewal(io: Io, plan: Plan) -> Awaitable[Summary] | None:
    """The flow that extends the summary over all that is evicted or masked, if any. Call with the cache's lock."""
    inputs = plan.inputs
    stop = _cut_before(plan)
    cap = plan.summary.room
    key = summary_key(inputs.lens)
    known = usable_summary(inputs)
    progress = inputs.state.cache.shared((_Progress, key), _Progress)
    if cap < SMALLEST_SUMMARY or not _uncovered(plan, known, stop):
        return None
    # An agent prepares before every step, and must not wait for a broken summarizer each time.
    attempt = (inputs.state.messages.past_question(), stop)
    if progress.attempt == attempt and plan[ToolLoopSection].cost:
        return None
    progress.attempt = attempt

    begun = progress.summary
    if begun and is_usable(begun, inputs) and begun.holds_for(inputs.state.messages) and _uncovered(plan, begun, stop):
        known = begun
    evicted = _uncovered(plan, known, stop)
    outdated = inputs.state.derived.summaries.get(key)
    if not known and outdated and outdated.first < evicted[0].position:
        del evicted[: len(evicted) // 2]  # the lens slides: without what it will soon pass, this summary lasts
    so_far = known or Summary(evicted[0].position, evicted[0].position, "", 0, "")
    return _summarize(io, inputs, so_far, evicted, cap, progress)


def _cut_before(plan: Plan) -> int:
    """The position after the newest stored message that is evicted or masked, in the tool loop or else in history."""
    inputs = plan.inputs
    cut_in_loop = plan[ToolLoopSection].older.whole_from
    if cut_in_loop:
        newest_cut = inputs.loop.entries[cut_in_loop - 1]
    elif cut_in_history := plan[HistorySection].window.mask_end:
        newest_cut = inputs.transcript.entries[cut_in_history - 1]
    else:
        return 0
    return min(newest_cut.position + 1, inputs.state.messages.end)


def _uncovered(plan: Plan, summary: Summary | None, stop: int) -> list[Entry]:
    """The entries after the summary and before position `stop`."""
    inputs = plan.inputs
    start = summary.end if summary else 0
    history = inputs.transcript
    loop = inputs.loop
    entries = [
        *history.entries[max(inputs.first, history.index_of(start)) : history.index_of(stop)],
        *(entry for entry in plan[QuestionSection].entries() if start <= entry.position < stop),
        *loop.entries[loop.index_of(start) : loop.index_of(stop)],
    ]
    return [entry for entry in entries if not inputs.forgotten.has(entry.source)]


async def _summarize(
    io: Io, inputs: Inputs, summary: Summary, evicted: Sequence[Entry], cap: int, progress: _Progress
) -> Summary:
    """Extend `summary` over the evicted entries, a piece at a time, aiming for at most `cap` tokens."""
    count = inputs.meter.text
    text = summary.text
    request = wording.SUMMARY_REQUEST.format(words=int(cap * SUMMARY_WORDS_PER_TOKEN))

    def through(entry: Entry) -> Summary:
        """The summary with the text so far, as covering everything up to and including this entry."""
        end = entry.position + 1
        digest = (summary.digest + inputs.state.messages.digest(summary.end, end)) % DIGEST_MODULUS
        return Summary(summary.first, end, selection_digest(inputs, summary.first, end), digest, text)

    # The summarizer may well be the chat's own model, so its requests keep to the chat's limit.
    room = min(max(inputs.budget - 2 * cap - count(request), LEAST_PIECE_TOKENS), MOST_PIECE_TOKENS)
    for piece, finished in _pieces(evicted, room, count, inputs.zone):
        so_far = wording.enclosed("summary", text) if text else ""
        prompt = request + so_far + wording.section(wording.TO_SUMMARIZE, piece)
        reply = await ask_for_text(io, inputs.options.summarizer, prompt)
        if request in reply or _says_nothing(reply, text):
            raise ValueError(f"it returned no summary, but {checks.brief(reply)}")
        text = reply
        if count(reply) > 2 * cap:
            text = cut_to_fit(reply, count, cap) or reply  # one long sentence cannot be cut
        if finished:
            summary = through(finished)
            progress.summary = summary
    progress.summary = None
    return through(evicted[-1])


def _says_nothing(reply: str, previous: str) -> bool:
    """Whether a summarizer's reply is empty, an error or a refusal, or far too short to replace the `previous` one."""
    words = "".join(filter(str.isalnum, reply.casefold()))
    return (
        words in _NON_ANSWERS
        or bool(_FAILURE.match(reply.replace("’", "'")))
        or len(reply) < min(len(previous) // 10, _SHORTEST_RENEWAL)
    )


def _pieces(
    evicted: Sequence[Entry], room: int, count: Callable[[str], int], zone: Zone
) -> Iterator[tuple[list[str], Entry | None]]:
    """Dated lines that fit `room`, each time with the newest entry that is whole in them or in earlier ones."""
    piece: list[str] = []
    used = 0
    finished = None
    labelled: date | None = None
    room -= count(wording.day(date.max))
    for entry in evicted:
        day = day_sent(entry.source, zone) if entry.source else None
        for line in _lines(entry, room, count):
            tokens = count(line)
            if piece and used + tokens > room:
                yield piece, finished
                piece = []
                used = 0
                labelled = None
            if day != labelled:
                labelled = day
                piece.append(wording.day(day))
                tokens += count(piece[-1])
            piece.append(line)
            used += tokens
        if entry.source:
            finished = entry
    if piece:
        yield piece, finished


def _lines(entry: Entry, room: int, count: Callable[[str], int]) -> Iterator[str]:
    """An entry's text under its speaker's name, in as many lines as it takes for each to fit `room`."""
    if entry.source is None:
        return
    text = wording.quotable(entry.source, entry.message)
    if not text:
        return
    # Tokens are not spread evenly over a text, so a line aims below the room.
    line_characters = max(int(len(text) * room * 0.8 / max(count(text), 1)), 2)
    for start, end in passages(text, line_characters):
        yield wording.entry(wording.speaker(entry.source), text[start:end])
