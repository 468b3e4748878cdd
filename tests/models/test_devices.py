"""The `device` run option."""

import pytest
import torch

from graphrec.errors import GraphRecError, UsageError
from graphrec.jobs.training.train import create_run
from graphrec.models.neural.training.trainer import choose_device


@pytest.mark.parametrize(("device", "engine"), [("gpu", "native"), ("cuda", "gensim"), ("cuda", "spark")])
def test_invalid_device_is_refused(device, engine):
    with pytest.raises(UsageError) as error:
        create_run(None, None, engine, device)
    assert error.value.field == "device"


def test_cuda_without_a_gpu_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(GraphRecError) as error:
        create_run(None, None, device="cuda")
    assert error.value.code == "device_unavailable"


@pytest.mark.parametrize(("options", "expected"), [({}, "cpu"), ({"device": "cuda"}, "cuda")])
def test_gpu_is_used_only_on_request(monkeypatch, options, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    assert choose_device(create_run(None, None, **options).device).type == expected
