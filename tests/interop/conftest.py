import os

import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Where the tensors are. Dynamo starts afresh."""
    torch = pytest.importorskip("torch")
    if request.param == "cpu":
        from torch_launches import run_on_the_cpu

        run_on_the_cpu(monkeypatch.setattr)
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    torch.manual_seed(0)
    return request.param


@pytest.fixture(autouse=True, scope="session")
def private_inductor_cache(tmp_path_factory):
    """Its keys do not cover how the operator is decomposed, which is under test."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path_factory.mktemp("inductor"))
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Each test process would start a pool.
