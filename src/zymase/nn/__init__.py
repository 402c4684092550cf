"""Neural networks. Images are channels-last, and kernels are `(*window, in // groups, out)`."""

from zymase.nn import init
from zymase.nn.activations import (
    elu,
    gelu,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    mish,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    swish,
    tanh,
)
from zymase.nn.basic import Dense, Dropout, Embedding, Flatten
from zymase.nn.checkpoints.state import load, save
from zymase.nn.checkpoints.tensor_files import CheckpointError
from zymase.nn.layer import Chain, Layer, eval, train
from zymase.nn.losses import (
    accuracy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber,
    mae,
    mse,
)
from zymase.nn.multihead import KVCache, MultiHeadAttention, attention
from zymase.nn.naming import State, arrays, parameters
from zymase.nn.normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from zymase.nn.recurrent import GRU, LSTM
from zymase.nn.spatial import AvgPool, Conv, ConvTranspose, GlobalAvgPool, MaxPool
from zymase.nn.summaries import summary
from zymase.nn.windows import avg_pool, conv, conv_transpose, max_pool

__all__ = [
    "GRU",
    "LSTM",
    "AvgPool",
    "BatchNorm",
    "Chain",
    "CheckpointError",
    "Conv",
    "ConvTranspose",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GlobalAvgPool",
    "GroupNorm",
    "KVCache",
    "Layer",
    "LayerNorm",
    "MaxPool",
    "MultiHeadAttention",
    "RMSNorm",
    "State",
    "accuracy",
    "arrays",
    "attention",
    "avg_pool",
    "binary_cross_entropy_with_logits",
    "conv",
    "conv_transpose",
    "cross_entropy",
    "elu",
    "eval",
    "gelu",
    "huber",
    "init",
    "leaky_relu",
    "load",
    "log_sigmoid",
    "log_softmax",
    "mae",
    "max_pool",
    "mish",
    "mse",
    "parameters",
    "relu",
    "relu6",
    "save",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "summary",
    "swish",
    "tanh",
    "train",
]
