"""Embeddings of numbers that are a learnt function of their values.

With a free vector for each number, a model learns nothing about those that it has not seen.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

_LOG_OFFSET = 0.02  # which gives 0 a logarithm
_MAX_COUNT = 80  # smaller integers also have features that tell neighbours apart
_INPUT_SCALE, _OUTPUT_SCALE = 0.07, 0.007


class _NumberRows(nn.Module):
    """Adds a projection of `features` to the rows at `ids`, or with `replaces` sets them to it."""

    def __init__(self, ids: Tensor, features: Tensor, projection: Tensor, replaces: bool) -> None:
        super().__init__()
        self.ids, self.features = nn.Buffer(ids), nn.Buffer(features)
        self.projection, self._replaces = nn.Parameter(projection), replaces

    def forward(self, weight: Tensor) -> Tensor:
        rows = (self.features @ self.projection).to(weight.dtype)
        return weight.index_put((self.ids,), rows, accumulate=not self._replaces)


@contextmanager
def smooth_numbers(model: Any, number_ids: Mapping[str, int]) -> Iterator[None]:
    """Train the numbers' embeddings as a function of value. The model is a plain one afterwards."""
    ids, features = torch.tensor([*number_ids.values()]), _compute_features([*number_ids])
    layers = model.get_input_embeddings(), model.get_output_embeddings()
    for layer, scale, replaces in zip(
        layers, (_INPUT_SCALE, _OUTPUT_SCALE), (True, False), strict=True
    ):
        projection = scale * torch.randn(features.shape[1], model.config.hidden_size)
        rows = _NumberRows(ids, features, projection, replaces)
        parametrize.register_parametrization(layer, "weight", rows)
    yield
    for layer in layers:
        parametrize.remove_parametrizations(layer, "weight")


def _compute_features(numbers: list[str]) -> Tensor:
    """Return a row for each number.

    A decimal, which is a time, has only its logarithm. A ratio of two times is then a difference,
    which holds at paces outside those of training.
    """
    values = torch.tensor([*map(float, numbers)])[:, None]
    is_integer = torch.tensor([float("." not in number) for number in numbers])[:, None]
    logs = (values + _LOG_OFFSET).log()
    log_phases, phases = logs * torch.logspace(-0.5, 0.7, 8), values * 1.6 / 2 ** torch.arange(6)
    counts = torch.cat([phases.sin(), phases.cos()], dim=1) * (values < _MAX_COUNT)
    linear = values.clamp(max=_MAX_COUNT) / 20
    integers = torch.cat([log_phases.sin(), log_phases.cos(), counts, linear], dim=1)
    decimals = torch.cat([logs, torch.full_like(logs, 3)], dim=1)
    shared = [logs - 2.5, 2 * is_integer - 1, -torch.ones_like(logs)]
    return torch.cat([integers * is_integer, decimals * (1 - is_integer), *shared], dim=1)
