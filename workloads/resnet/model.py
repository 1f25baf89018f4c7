"""ResNet v1.5 (He et al., 2016), as AlgoPerf's imagenet_resnet workload defines it."""

import jax
from flax import nnx
from ml_collections import ConfigDict

from algoperf_like.mode import Mode
from workloads.shared.activations import activation
from workloads.shared.convolution import Conv


class Filter(nnx.Module):
    """A convolution without bias, then batch normalisation."""

    def __init__(
        self,
        fan_in: int,
        fan_out: int,
        size: int,
        stride: int = 1,
        *,
        padding: int | None = None,
        scale: float = 1.0,
        rngs: nnx.Rngs,
    ) -> None:
        self.conv = Conv(fan_in, fan_out, size, stride, padding, rngs=rngs)
        self.batch_norm = nnx.BatchNorm(
            fan_out, momentum=0.9, scale_init=nnx.initializers.constant(scale), rngs=rngs
        )

    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        return self.batch_norm(self.conv(x), use_running_average=not mode.train)


class Bottleneck(nnx.Module):
    """A residual block that works at `width` channels and returns `expansion` times as many."""

    def __init__(
        self, config: ConfigDict, fan_in: int, width: int, stride: int, rngs: nnx.Rngs
    ) -> None:
        fan_out = config.expansion * width
        self.activation = activation(config.activation)
        self.reduce = Filter(fan_in, width, 1, rngs=rngs)
        self.mix = Filter(width, width, 3, stride, rngs=rngs)
        self.expand = Filter(width, fan_out, 1, scale=config.last_scale_init, rngs=rngs)
        reshapes = stride != 1 or fan_in != fan_out
        self.shortcut = Filter(fan_in, fan_out, 1, stride, rngs=rngs) if reshapes else None

    def __call__(self, x: jax.Array, mode: Mode) -> jax.Array:
        y = self.activation(self.reduce(x, mode))
        y = self.activation(self.mix(y, mode))
        shortcut = x if self.shortcut is None else self.shortcut(x, mode)
        return self.activation(shortcut + self.expand(y, mode))


class ResNet(nnx.Module):
    """Maps images (batch, height, width, channels) to logits. It has no dropout."""

    def __init__(self, config: ConfigDict, rngs: nnx.Rngs) -> None:
        self.activation = activation(config.activation)
        self.max_pool = config.max_pool
        channels, size, stride = config.stem_width, config.stem_size, config.stem_stride
        padding = (size - stride + 1) // 2
        self.stem = Filter(config.channels, channels, size, stride, padding=padding, rngs=rngs)
        self.blocks = nnx.List[Bottleneck]()
        for stage, depth in enumerate(config.stage_depths):
            width = config.width * 2**stage
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                self.blocks.append(Bottleneck(config, channels, width, stride, rngs))
                channels = config.expansion * width
        self.output = nnx.Linear(
            channels, config.classes, kernel_init=nnx.initializers.normal(0.01), rngs=rngs
        )

    def __call__(self, images: jax.Array, mode: Mode) -> jax.Array:
        x = self.activation(self.stem(images, mode))
        if self.max_pool:
            x = nnx.max_pool(x, (3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
        for block in self.blocks:
            x = block(x, mode)
        return self.output(x.mean(axis=(1, 2)))
