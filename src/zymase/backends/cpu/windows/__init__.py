"""Faster forms of convolution and pooling on a CPU."""
