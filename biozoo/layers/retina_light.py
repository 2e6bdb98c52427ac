"""The retina's first stage: adaptation to darkness and to the colour of dim light. It has no learned weights."""

from keras import ops

from biozoo._util.types import Tensor

# The constants were chosen on ExDark's design split and photos-design. Levels are on a scale of 0 to 1.
TARGET_LEVEL = 0.4  # the output for an input that equals the adaptation level
ONSET_LEVEL = 0.25  # the mean level below which adaptation starts, unless calibration lowers it
FULL_FRACTION = 0.625  # of the onset level, below which it is complete
COLOUR_WEIGHT = 0.7  # 0: all channels share an adaptation level; 1: each channel has its own (von Kries)
SURROUND_WEIGHT = 0.5  # 0: all positions share an adaptation level; 1: each position has its surround's
LEVEL_EPSILON = 0.005  # bounds the gain in black regions
POOL_SIZE = 8  # pixels a side of the grid on which gains are computed
SURROUND_SIZE = 5  # grid cells a side of the box filter, which is applied twice


def compute_adaptation_strength(mean_level: Tensor, onset_level: Tensor) -> Tensor:
    """Return the strength of adaptation for an image's `mean_level`: 0 above `onset_level`, rising to 1 below it."""
    return ops.clip((1 - mean_level / onset_level) / (1 - FULL_FRACTION), 0, 1)


def adapt_to_light(images: Tensor, strength: Tensor) -> Tensor:
    """Apply the Naka-Rushton curve `g x / (1 + (g - 1) x)`, with a gain `g` for each position and channel.

    The gain maps the adaptation level to `TARGET_LEVEL`. That level is the image's mean, moved towards the channel's
    mean by `COLOUR_WEIGHT` and towards the surround's by `SURROUND_WEIGHT`. Black and white are fixed points.

    Args:
        images: (batch, height, width, channels) of 0 to 1. The height and width are multiples of `POOL_SIZE`.
        strength: (batch, 1, 1, 1) of 0 to 1, the exponent of the gain. At 0 the output equals the input.

    Returns:
        Images of the same shape and range.
    """
    pooled = ops.average_pool(images, POOL_SIZE, POOL_SIZE, data_format="channels_last") + LEVEL_EPSILON
    surround = ops.mean(pooled, axis=-1, keepdims=True)
    mean_level = ops.mean(surround, axis=(1, 2), keepdims=True)
    for _ in range(2):
        surround = ops.average_pool(surround, SURROUND_SIZE, 1, "same", data_format="channels_last")
    colour = ops.mean(pooled, axis=(1, 2), keepdims=True) / mean_level
    level = mean_level * ops.power(colour, COLOUR_WEIGHT) * ops.power(surround / mean_level, SURROUND_WEIGHT)
    gain = ops.maximum((1 / level - 1) * (TARGET_LEVEL / (1 - TARGET_LEVEL)), 1.0)
    _, height, width, _ = ops.shape(images)
    excess_gain = ops.image.resize(ops.exp(strength * ops.log(gain)) - 1, (height, width), data_format="channels_last")
    excess = excess_gain * images
    return (images + excess) / (1 + excess)
