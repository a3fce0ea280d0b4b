"""One setting's figures, gathered chat by chat."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

from mosaic.chat.state import ChatState
from mosaic.compiler.reporting.report import normalized
from mosaic.errors import BudgetError
from mosaic.lab.answers import Examiner
from mosaic.lab.billing import Bill, Prices
from mosaic.lab.grid import Setting
from mosaic.lab.players import Player, Sent
from mosaic.lab.probes import Probe, text_of
from mosaic.lab.recording import Recording


class Tally:
    """`outcomes` has a dict for each probe or tool call that was scored."""

    def __init__(self, setting: Setting, prices: Prices | None, examiner: Examiner | None) -> None:
        self.setting, self._prices, self._examiner = setting, prices, examiner
        self.outcomes: list[dict[str, Any]] = []
        self.error: str | None = None
        self._sums: Counter[str] = Counter()

    def add(
        self,
        chat: int,
        recording: Recording,
        probes: Sequence[tuple[Probe, ChatState]],
        values: Mapping[int, list[list[str]]],
        advance: Callable[[], object],
    ) -> None:
        """Play one chat. Its probes come last, so that they find the summary that the chat would have by then."""
        player, bill = self.setting.player(recording), Bill(self._prices)
        for call, (state, reply) in enumerate(recording.calls):
            if sent := self._send(player, state):
                charge = bill.charge(sent, reply)
                self._sums.update(charge._asdict() | {"cost": charge.cost or 0, "calls": 1})
            if needs := values.get(state.messages.end):
                text = text_of(sent.messages) if sent else ""
                for missing in ([value for value in needed if value not in text] for needed in needs):
                    self._note(chat, call=call, remembered=float(not missing), missing=missing)
            advance()
        for probe, state in probes:
            self._ask(chat, probe, self._send(player, state))
            advance()

    def row(self) -> dict[str, Any]:
        """Tokens are means for a call that was sent, and the cost is that of all the chats."""
        scores = ("remembered", "correct") if self._examiner else ("remembered",)
        return {
            **self._names,
            **{score: fmean(outcome[score] for outcome in self.outcomes) for score in scores},
            **{key: self._sums[key] / max(self._sums["calls"], 1) for key in ("tokens", "cached", "billed")},
            "cost": self._sums["cost"] if self._prices else None,
            "refused": self._sums["refused"],
        }

    @property
    def _names(self) -> dict[str, Any]:
        return {"method": self.setting.method, "limit": self.setting.limit, **self.setting.labels}

    def _send(self, player: Player, state: ChatState) -> Sent | None:
        try:
            return player.send(state)
        except BudgetError as error:
            self._sums["refused"] += 1
            self.error = self.error or str(error)
            return None

    def _ask(self, chat: int, probe: Probe, sent: Sent | None) -> None:
        missing = probe.missing(normalized(text_of(sent.messages)) if sent else "")
        outcome = {"question": probe.question, "remembered": 1 - len(missing) / len(probe.needs), "missing": missing}
        if self._examiner:
            answer = self._examiner.answer(sent.messages) if sent else None
            outcome |= {"answer": answer, "correct": 0.0 if answer is None else self._examiner.score(probe, answer)}
        self._note(chat, **outcome)

    def _note(self, chat: int, **outcome: Any) -> None:
        self.outcomes.append({**self._names, "chat": chat, **outcome})
