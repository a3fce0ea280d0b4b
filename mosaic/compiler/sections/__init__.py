"""The sections of a request, one in each module."""

from mosaic.compiler.section import Section
from mosaic.compiler.sections.carried import CarriedSection
from mosaic.compiler.sections.earlier import EarlierSection
from mosaic.compiler.sections.history import HistorySection
from mosaic.compiler.sections.knowledge import KnowledgeSection
from mosaic.compiler.sections.memories import MemoriesSection
from mosaic.compiler.sections.other_chats import OtherChatsSection
from mosaic.compiler.sections.pinned import PinnedSection
from mosaic.compiler.sections.question import QuestionSection
from mosaic.compiler.sections.recall import RecallSection
from mosaic.compiler.sections.state import StateSection
from mosaic.compiler.sections.steps import KeptStepsSection, StepsSection
from mosaic.compiler.sections.summary import SummarySection
from mosaic.compiler.sections.system import SystemSection
from mosaic.compiler.sections.today import TodaySection
from mosaic.compiler.sections.tool_loop import ToolLoopSection
from mosaic.compiler.sections.tools import ToolsSection

# In the order of a request, which runs from stable to volatile.
SECTIONS: list[type[Section]] = [
    ToolsSection,
    SystemSection,
    CarriedSection,
    MemoriesSection,
    PinnedSection,
    OtherChatsSection,
    SummarySection,
    EarlierSection,
    KeptStepsSection,
    HistorySection,
    StateSection,
    StepsSection,
    RecallSection,
    KnowledgeSection,
    TodaySection,
    QuestionSection,
    ToolLoopSection,
]
