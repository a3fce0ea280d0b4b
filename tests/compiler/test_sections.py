"""A section is one class, and one entry in the list."""

from mosaic.compiler import plan
from mosaic.compiler.reporting.report import Item
from mosaic.compiler.section import CountedText, Section
from tests.compiler.chats import accepted, chat, small_talk, text, user

TIP = "Tip: close the lid.\n"


class TipSection(Section):
    name, look = "tip", ("Ti", "#cccccc")
    share, takes_share, rank = (0.1, 1.0), True, 3

    def need(self, enough):
        return self.inputs.count(TIP)

    def fit(self, plan, offer):
        self.used = self.need(offer) if self.need(offer) <= offer else 0
        return self.used

    def text(self, plan):
        return CountedText(TIP if self.used else "", self.used)

    def explain(self, plan):
        yield Item(self.name, "tip", "added" if self.used else "cut by the budget", "a tip", self.used, TIP)


def test_a_new_section_claims_room_is_sent_and_is_explained(monkeypatch):
    monkeypatch.setattr(plan, "SECTIONS", [*plan.SECTIONS[:-2], TipSection, *plan.SECTIONS[-2:]])
    context = chat(*small_talk(40), user("Why?"))
    prompt = accepted(context.compile(limit=400))
    assert text(prompt).endswith(TIP + "Why?")
    assert (prompt.report.sections["tip"], prompt.report.why("lid")[:24]) == (6, "In the prompt, under tip")
    assert "cut by the budget" in context.compile(limit=12).report.why("lid")
