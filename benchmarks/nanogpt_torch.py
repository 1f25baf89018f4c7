"""The model and the baseline of modded-nanogpt's optimizer track, stated again in PyTorch.

It shares no code with the workload `nanogpt`, which is tested and timed against it. Weights are a
dict, and a matrix is [outputs, inputs]. Activations take the embedding's dtype, as on the track.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Weights = dict[str, Tensor]


def first_weights(vocabulary: int, layers: int, width: int, dtype: torch.dtype) -> Weights:
    """`dtype` is the embedding's. The other weights are float32."""
    weights = {"embed.embedding": torch.randn(vocabulary, width).to(dtype)}
    matrices, norms = {"head": (vocabulary, width)}, ["first_norm", "last_norm"]
    for block in (f"blocks.{layer}" for layer in range(layers)):
        matrices |= {f"{block}.{name}": (width, width) for name in ("query", "key", "value", "out")}
        matrices |= {f"{block}.up": (4 * width, width), f"{block}.down": (width, 4 * width)}
        norms += [f"{block}.attention_norm", f"{block}.mlp_norm"]
    for name, (outputs, inputs) in matrices.items():
        deviation = 0 if name.endswith(("head", "out", "down")) else (0.33 / inputs) ** 0.5
        weights[f"{name}.kernel"] = deviation * torch.randn(outputs, inputs)
        weights[f"{name}.bias"] = torch.zeros(outputs)
    return weights | {f"{name}.scale": torch.ones(width) for name in norms}


def rotary_frequencies(head_width: int) -> Tensor:
    """One for each pair of a head's entries."""
    moving = head_width // 4
    return functional.pad(1024.0 ** -(torch.arange(moving) / (moving - 1)), (0, moving))


def summed_loss(weights: Weights, frequencies: Tensor, inputs: Tensor, targets: Tensor) -> Tensor:
    """The cross-entropy of [sequences, length] tokens, summed over them all."""
    head_width = 2 * len(frequencies)
    angles = torch.arange(inputs.shape[1], device=inputs.device)[:, None, None] * frequencies

    def linear(name: str, x: Tensor) -> Tensor:
        matrix, bias = weights[f"{name}.kernel"], weights[f"{name}.bias"]
        return functional.linear(x, matrix.to(x.dtype), bias.to(x.dtype))

    def norm(name: str, x: Tensor) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], weights[f"{name}.scale"].to(x.dtype))

    def heads(name: str, x: Tensor, turned: bool) -> Tensor:
        x = linear(name, x).unflatten(-1, (-1, head_width))
        if turned:
            front, back = functional.rms_norm(x, (head_width,)).float().split(head_width // 2, -1)
            cos, sin = angles.cos(), angles.sin()
            x = torch.cat([cos * front + sin * back, cos * back - sin * front], -1).to(x.dtype)
        return x.transpose(1, 2)

    stream = norm("first_norm", functional.embedding(inputs, weights["embed.embedding"]))
    for block in [name.removesuffix(".up.bias") for name in weights if name.endswith(".up.bias")]:
        x = norm(f"{block}.attention_norm", stream)
        mixed = functional.scaled_dot_product_attention(
            heads(f"{block}.query", x, turned=True),
            heads(f"{block}.key", x, turned=True),
            heads(f"{block}.value", x, turned=False),
            is_causal=True,
            scale=0.12,
        )
        stream = stream + linear(f"{block}.out", mixed.transpose(1, 2).flatten(2))
        hidden = linear(f"{block}.up", norm(f"{block}.mlp_norm", stream))
        stream = stream + linear(f"{block}.down", functional.relu(hidden) ** 2)
    z = linear("head", norm("last_norm", stream)).float().flatten(0, 1)
    capped = 15 * z * torch.rsqrt(z**2 + 225)
    return functional.cross_entropy(capped, targets.flatten(), reduction="sum")


def muon_direction(gradient: Tensor, average: Tensor, dtype: torch.dtype) -> Tensor:
    """Moves the `average`, and orthogonalises Nesterov's momentum by 12 iterations in `dtype`."""
    average.mul_(0.95).add_(gradient, alpha=0.05)
    outputs, inputs = gradient.shape
    wide = (0.05 * gradient + 0.95 * average).to(dtype)
    wide = wide.T if outputs > inputs else wide
    wide = wide / (torch.linalg.matrix_norm(wide) + 1e-7)
    for _ in range(12):
        gram = wide @ wide.T
        wide = 2 * wide + (0.5 * gram @ gram - 1.5 * gram) @ wide
    return wide.T * (outputs / inputs) ** 0.5 if outputs > inputs else wide


class Training:
    """Muon and AdamW as in the track's result 36. Rates fall over the last 70% of `steps`.

    `wrap` is applied to what the track compiles: the loss, and Muon's direction.
    """

    def __init__(
        self,
        weights: Weights,
        head_width: int,
        steps: int,
        muon_dtype: torch.dtype = torch.bfloat16,
        wrap: Callable[[Callable], Callable] = lambda function: function,
    ) -> None:
        self.weights = {name: weight.requires_grad_() for name, weight in weights.items()}
        self._frequencies = rotary_frequencies(head_width).to(weights["head.bias"].device)
        self._loss, self._direction = wrap(summed_loss), wrap(muon_direction)
        self._steps, self._taken, self._muon_dtype = steps, 0, muon_dtype
        self._averages = {
            name: torch.zeros_like(weight)
            for name, weight in weights.items()
            if name.startswith("blocks") and weight.ndim == 2
        }
        groups = {
            0.7: [weights["embed.embedding"]],
            0.004: [weights["head.kernel"]],
            0.015: [weight for weight in weights.values() if weight.ndim == 1],
        }
        self._adam = torch.optim.AdamW(
            [{"params": group, "peak": rate} for rate, group in groups.items()],
            betas=(0.8, 0.95),
            eps=1e-10,
            weight_decay=0.001,
            fused=True,
        )

    def take_gradient(self, inputs: Tensor, targets: Tensor, micro_batch: int) -> Tensor:
        """Returns the batch's summed loss, and leaves its gradient with the weights."""
        for weight in self.weights.values():
            weight.grad = None
        losses = []
        for part in zip(inputs.split(micro_batch), targets.split(micro_batch), strict=True):
            loss = self._loss(self.weights, self._frequencies, *part)
            loss.backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    @torch.no_grad()
    def update(self) -> None:
        share = min(1, (self._steps - self._taken) / (0.7 * self._steps))
        self._taken += 1
        for group in self._adam.param_groups:
            group["lr"] = share * group["peak"]
        self._adam.step()
        rate = share * 0.025
        for name, average in self._averages.items():
            weight = self.weights[name]
            direction = self._direction(weight.grad, average, self._muon_dtype)
            weight.mul_(1 - rate * 0.05).sub_(direction, alpha=rate)
