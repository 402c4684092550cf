"""Optimisers, which update a model in place, and schedules for their learning rates."""

from zymase.optim.clipping import clip_grad_norm, clip_grad_value
from zymase.optim.lbfgs import LBFGS
from zymase.optim.rules import SGD, Adam, AdamW, Lion, Muon, RMSprop
from zymase.optim.schedules import cosine, warmup

__all__ = [
    "LBFGS",
    "SGD",
    "Adam",
    "AdamW",
    "Lion",
    "Muon",
    "RMSprop",
    "clip_grad_norm",
    "clip_grad_value",
    "cosine",
    "warmup",
]
