from contextlib import nullcontext
from unittest.mock import AsyncMock

import pytest

from trimtab.commands._cluster import ask
from trimtab.kube.api import ApiError
from trimtab_models.errors import InputError


def test_a_command_asks_again_when_it_is_told_to_wait_and_not_when_it_is_refused(monkeypatch):
    monkeypatch.setattr("trimtab.kube.api.connect", nullcontext)
    assert ask(AsyncMock(side_effect=[ApiError(429, "storage is (re)initializing"), "answer"])) == "answer"
    with pytest.raises(InputError, match="forbidden"):
        ask(AsyncMock(side_effect=[ApiError(403, "forbidden"), "answer"]))
