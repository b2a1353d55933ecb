"""One Flax NNX decoder, and the presets and checkpoints that shape and fill it."""
