"""Many sites' copies of one network, trained in a single batched pass."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor


class StackedNetwork:
    """A ReLU perceptron for each site, laid out as `trimtab_models.network` serves it.

    Its layers are views of `parameters`, and their gradients of `gradients`, both [sites, parameters]. So an
    optimiser or an aggregation rule deals with one matrix. The backward pass is written out, since for
    networks this small autograd's graph costs more than the arithmetic.
    """

    def __init__(self, sizes: Sequence[int], parameters: Tensor, gradients: Tensor) -> None:
        self.sizes = tuple(sizes)
        self._layers, self._gradients = self._by_layer(parameters), self._by_layer(gradients)
        self._layer_inputs: list[Tensor] = []

    def _by_layer(self, flat: Tensor) -> list[tuple[Tensor, Tensor]]:
        shapes = list(pairwise(self.sizes))
        parts = flat.split([(inputs + 1) * outputs for inputs, outputs in shapes], 1)
        layers = [part.unflatten(1, (-1, outputs)) for part, (_, outputs) in zip(parts, shapes, strict=True)]
        return [(layer[:, :-1], layer[:, -1:]) for layer in layers]

    def initialise(self, generator: torch.Generator, *, output_gain: float) -> None:
        """Every site starts from the same weights, without which their average would mean nothing."""
        for layer, (weights, biases) in enumerate(self._layers, 1):
            gain = output_gain if layer == len(self._layers) else 2**0.5
            weights[:] = torch.nn.init.orthogonal_(torch.empty(weights.shape[1:]), gain, generator)
            biases.zero_()

    def __call__(self, inputs: Tensor) -> Tensor:
        """From [sites, ..., inputs] to [sites, ..., outputs]."""
        values = inputs.flatten(1, -2)
        self._layer_inputs = []
        for layer, (weights, biases) in enumerate(self._layers):
            self._layer_inputs.append(values.relu_() if layer else values)
            if _is_narrow(weights):
                values = torch.baddbmm(biases.mT, weights.mT, values.mT).mT
            else:
                values = torch.baddbmm(biases, values, weights)
        return values if inputs.ndim == 3 else values.unflatten(1, inputs.shape[1:-1])

    def backward(self, slopes: Tensor) -> None:
        """Set the gradients, given a loss's slopes at the outputs of the last call."""
        slopes = slopes.flatten(1, -2)
        for layer in reversed(range(len(self._layers))):
            inputs, (of_weights, of_biases) = self._layer_inputs[layer], self._gradients[layer]
            of_weights.copy_(slopes.mT.bmm(inputs).mT if _is_narrow(of_weights) else inputs.mT.bmm(slopes))
            torch.sum(slopes, 1, keepdim=True, out=of_biases)
            if layer:
                slopes = slopes.bmm(self._layers[layer][0].mT).mul_(inputs.sign_())


def _is_narrow(weights: Tensor) -> bool:
    """torch takes four times as long over a product with a few columns as over its transpose."""
    return 1 < weights.shape[2] < 8
