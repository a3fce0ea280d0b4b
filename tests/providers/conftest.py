from functools import cache

import pytest
from botocore.loaders import JSONFileLoader

from mosaic import Store
from tests.contract.conftest import FailingProvider


@pytest.fixture(autouse=True)
def no_credential_discovery(monkeypatch, tmp_path):
    """Each client has a loopback address and dummy keys, and must look for nothing else."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "false")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("MISTRAL_SDK_TELEMETRY", "false")


@pytest.fixture(scope="session", autouse=True)
def aws_descriptions_read_once():
    """Each new Bedrock client would parse a megabyte of JSON about AWS's endpoints."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(JSONFileLoader, "load_file", staticmethod(cache(JSONFileLoader().load_file)))
        yield


@pytest.fixture(autouse=True)
def anthropic_in_llama_index(monkeypatch):
    """This client builds its dicts by calling a type that Anthropic's SDK has since made a union."""
    monkeypatch.setattr("llama_index.llms.anthropic.utils.MessageParam", dict)


@pytest.fixture
def provider():
    with FailingProvider() as provider:
        yield provider


@pytest.fixture
def store():
    return Store()
