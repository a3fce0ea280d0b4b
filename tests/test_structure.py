"""What is public, and what an import loads. The layers are import-linter's contracts, in `pyproject.toml`."""

import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import mosaic.adapters

ROOT = Path(__file__).parent.parent
EXPORTS = {
    "mosaic": """
        BudgetError BudgetResult ConflictError ContextManager HistoryTools
        InputError KnowledgeChunk Lens Memory MemoryTools Message MessageCounter
        MosaicError OwnershipError Prompt Report Slot SlotValueError SnapshotError Store StoreError TokenBudget ToolCall
        TransactionError View current_context define_lens define_model estimate_tokens fit from_openai load_transcript
        render_conversation_summary render_router_context to_openai
    """,
    "mosaic.display": "Comparison compare sweep",
    "mosaic.lab": "Evaluation Prices Probe Replay Retrieval compare_retrieval evaluate replay write_probes",
    "mosaic.loading": "load_transcript load_transcripts",
    "langchain_mosaic": """
        MosaicMiddleware MosaicPromptTemplate MosaicRetriever SentRequest feed_knowledge from_langchain history_tools
        memory_tools record_requests save_to slot_tool to_langchain with_limit with_memory
    """,
    "llama_index_mosaic": """
        KnowledgeFeed MosaicAgent MosaicChatEngine MosaicMemory MosaicPromptTemplate MosaicRetriever MosaicSynthesizer
        from_llama_index memory_tools slot_tool to_llama_index with_limit
    """,
}


@pytest.mark.parametrize("package", EXPORTS)
def test_the_public_names_are_these_and_the_reference_has_each(package):
    module, reference = importlib.import_module(package), (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert sorted(module.__all__) == sorted(EXPORTS[package].split())
    assert all(hasattr(module, name) for name in module.__all__)
    assert [name for name in module.__all__ if not re.search(rf"`{name}\b", reference)] == []


def test_importing_mosaic_loads_no_framework_and_nothing_heavy():
    script = "import sys, mosaic; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"langchain_core", "llama_index", "numpy", "pydantic", "sqlalchemy", "tiktoken"}.isdisjoint(loaded)
    assert {"mosaic.display", "mosaic.lab", "mosaic.loading"}.isdisjoint(loaded)


EXAMPLE_ADAPTER = ROOT / "examples" / "openai_memory.py"
ADAPTERS = [*(ROOT / "integrations").rglob("*.py"), EXAMPLE_ADAPTER]


def nodes_of(path, kind):
    return [node for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))) if isinstance(node, kind)]


def test_the_example_adapter_imports_only_the_public_names_and_the_seam():
    allowed = {(module.__name__, name) for module in (mosaic, mosaic.adapters) for name in module.__all__}
    imports = nodes_of(EXAMPLE_ADAPTER, ast.ImportFrom | ast.Import)
    used = {(getattr(node, "module", alias.name), alias.name) for node in imports for alias in node.names}
    assert {pair for pair in used if pair[0].partition(".")[0] == "mosaic"} <= allowed


def test_the_manual_has_each_name_of_the_seam():
    page = (ROOT / "docs" / "adapters.md").read_text(encoding="utf-8")
    assert [name for name in mosaic.adapters.__all__ if not re.search(rf"`{name}\b", page)] == []


@pytest.mark.parametrize("package", ["langchain_mosaic", "llama_index_mosaic"])
def test_an_adapter_reaches_into_others_objects_only_in_its_compat_module(package):
    paths = [path for path in (ROOT / "integrations" / package).rglob("*.py") if path.name != "_compat.py"]
    attributes = [node for path in paths for node in nodes_of(path, ast.Attribute)]
    own = {node.name for path in paths for node in nodes_of(path, ast.FunctionDef | ast.AsyncFunctionDef)}
    own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    private = {node.attr for node in attributes if re.match("_[a-z]", node.attr) and ast.unparse(node.value) != "self"}
    assert private - own <= {"_replace"}


def test_conflicts_are_raised_in_one_place():
    sources = [*(ROOT / "mosaic").rglob("*.py"), *ADAPTERS]
    raising = [
        path.name for path in sources for node in nodes_of(path, ast.Call) if ast.unparse(node.func) == "ConflictError"
    ]
    assert set(raising) == {"merging.py"}
