"""Experiments on recorded chats: what a limit would save, what it would risk, and which one to use."""

from mosaic.lab.evaluation import evaluate
from mosaic.lab.findings import Evaluation
from mosaic.lab.prices import Prices
from mosaic.lab.probes import Probe
from mosaic.lab.retrieval import Retrieval, compare_retrieval
from mosaic.lab.timeline import Replay, replay
from mosaic.lab.writing import write_probes

__all__ = [
    "Evaluation",
    "Prices",
    "Probe",
    "Replay",
    "Retrieval",
    "compare_retrieval",
    "evaluate",
    "replay",
    "write_probes",
]
