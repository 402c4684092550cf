"""Fine-tunes a pretrained BERT as a text classifier, with LoRA, from a PyTorch DataLoader.

    python examples/lora.py [--data FILE] [--checkpoint lora.safetensors] [--epochs 20]

It stops when the validation loss no longer falls. Kill it at any point and run it again: it goes
on from its checkpoint, and ends with the same weights.

`--data` is a CSV file with the columns "text" and "label". Without it, the texts are made from
templates, and the validation texts name things that no training text does. `--model` is a name on
Hugging Face, or a folder with its config.json, model.safetensors and tokenizer.json.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch
from pretrained import fetch, fill, read_config, read_weights
from tokenizers import Padding, Tokenizer, Truncation

import zymase as zy
from zymase import nn, optim, train

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
RANK, BATCH, LONGEST = 4, 16, 128
PATIENCE, LEAST_GAIN = 1, 0.05

TEMPLATES = ["we talked about the {}", "a picture of the {}", "where is my {}?", "I like this {}"]
THINGS = {
    "animal": "horse rabbit tiger sheep wolf monkey goat otter",
    "food": "bread soup cheese pizza salad cake noodle pancake",
    "vehicle": "truck bicycle train ferry taxi tractor van scooter",
    "instrument": "violin piano trumpet drum guitar flute cello harp",
}


def dense(inputs, outputs):
    return nn.Dense(inputs, outputs, weight_init=nn.init.zeros)  # The file has the real values.


class LoRA:
    """Adds a product of two thin matrices to a dense layer (Hu and others, 2021)."""

    def __init__(self, base, rng):
        self.base = base
        self.lora_down = nn.Dense(base.in_features, RANK, bias=False, rng=rng)
        self.lora_up = nn.Dense(RANK, base.out_features, bias=False, weight_init=nn.init.zeros)

    def __call__(self, x):
        return self.base(x) + self.lora_up(self.lora_down(x))


class Block:
    def __init__(self, config):
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.heads = config["num_attention_heads"]
        self.query, self.key, self.value, self.mix = (dense(width, width) for _ in range(4))
        self.expand, self.contract = dense(width, inner), dense(inner, width)
        self.norms = [nn.LayerNorm(width, eps=config["layer_norm_eps"]) for _ in range(2)]

    def __call__(self, x, is_token):
        q, k, v = (
            layer(x).reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = nn.attention(q, k, v, is_token[:, None, None]).swapaxes(1, 2).reshape(x.shape)
        x = self.norms[0](x + self.mix(mixed))
        return self.norms[1](x + self.contract(nn.gelu(self.expand(x))))

    def by_their_names(self):
        return {
            "attention.self": {"query": self.query, "key": self.key, "value": self.value},
            "attention.output": {"dense": self.mix, "LayerNorm": self.norms[0]},
            "intermediate": {"dense": self.expand},
            "output": {"dense": self.contract, "LayerNorm": self.norms[1]},
        }


class Classifier(nn.Layer):
    def __init__(self, config, classes):
        width = config["hidden_size"]
        self.words, self.positions, self.segments = (
            nn.Embedding(config[size], width, weight_init=nn.init.zeros)
            for size in ("vocab_size", "max_position_embeddings", "type_vocab_size")
        )
        self.norm = nn.LayerNorm(width, eps=config["layer_norm_eps"])
        self.blocks = [Block(config) for _ in range(config["num_hidden_layers"])]
        self.head = nn.Dense(width, classes, weight_init=nn.init.zeros, bias_init=nn.init.zeros)

    def embed(self, tokens, is_token):
        x = self.words(tokens) + self.positions.weight[: tokens.shape[1]] + self.segments.weight[0]
        x = self.norm(x)
        for block in self.blocks:
            x = block(x, is_token)
        return np.mean(x, 1, where=is_token[..., None])

    def __call__(self, inputs):
        return self.head(self.embed(*inputs))

    def by_their_names(self):
        embeddings = {"word_embeddings": self.words, "position_embeddings": self.positions}
        embeddings |= {"token_type_embeddings": self.segments, "LayerNorm": self.norm}
        return {
            "embeddings": embeddings,
            "encoder.layer": [b.by_their_names() for b in self.blocks],
        }


def load(source, classes):
    """The pretrained encoder with a new head, and adapters on its queries and values."""
    model, rng = Classifier(read_config(source), classes), np.random.default_rng(0)
    weights = {
        name.removeprefix("bert."): x if "embeddings" in name else x.T  # Ours are (in, out).
        for name, x in read_weights(source).items()
    }
    fill(nn.arrays(model.by_their_names()), weights)
    for block in model.blocks:
        block.query, block.value = LoRA(block.query, rng), LoRA(block.value, rng)
    return zy.to_device(model)


def read_texts(path):
    """The pairs of a text and a label for training, and those for validation."""
    if path is None:
        return [
            [
                (template.format(thing), label)
                for label, things in THINGS.items()
                for thing in things.split()[part]
                for template in TEMPLATES
            ]
            for part in (slice(6), slice(6, None))
        ]
    with open(path, newline="", encoding="utf-8") as file:
        rows = [(row["text"], row["label"]) for row in csv.DictReader(file)]
    return [row for i, row in enumerate(rows) if i % 5], rows[::5]


def loader(rows, labels, tokenizer, shuffle):
    def collate(batch):
        encoded = tokenizer.encode_batch([text for text, _ in batch])
        tokens = torch.tensor([each.ids for each in encoded])
        is_token = torch.tensor([each.attention_mask for each in encoded], dtype=torch.bool)
        return (tokens, is_token), torch.tensor([labels.index(label) for _, label in batch])

    generator = torch.Generator().manual_seed(0)
    return torch.utils.data.DataLoader(
        rows, BATCH, shuffle, collate_fn=collate, generator=generator
    )


def has_stalled(epoch, history):
    """It reads only the history, which a resume restores."""
    losses = history["val_loss"]
    print(f"epoch {epoch + 1}: validation loss {losses[-1]:.3f}", flush=True)
    return epoch >= PATIENCE and min(losses[-PATIENCE:]) > min(losses[:-PATIENCE]) - LEAST_GAIN


def fine_tune(source, data, checkpoint, epochs):
    training, validation = read_texts(data)
    labels = sorted({label for _, label in training + validation})
    tokenizer = Tokenizer.from_file(str(fetch(source, "tokenizer.json")))
    tokenizer.truncation = Truncation(max_length=LONGEST)
    tokenizer.padding = Padding(pad_to_multiple_of=8)  # Each length is compiled once.
    tokenizer = tokenizer.compile()
    model = load(source, len(labels))
    opts = [
        optim.AdamW(model, 3e-3, clip_norm=1.0, trainable=["*.lora_*"]),
        optim.AdamW(model, 3e-2, trainable=[model.head]),
    ]
    history = train.fit(
        model,
        opts,
        loader(training, labels, tokenizer, shuffle=True),
        epochs=epochs,
        metrics=[nn.accuracy],
        validation=loader(validation, labels, tokenizer, shuffle=False),
        callback=has_stalled,
        checkpoint=checkpoint,
        checkpoint_every=100,
    )
    return model, history


def main():
    parser = argparse.ArgumentParser(description="Fine-tune a text classifier with LoRA.")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--data", type=Path, help='a CSV file with columns "text" and "label"')
    parser.add_argument("--checkpoint", type=Path, default="lora.safetensors")
    parser.add_argument("--epochs", type=int, default=20, help="the most to run")
    options = parser.parse_args()
    _, history = fine_tune(options.model, options.data, options.checkpoint, options.epochs)
    accuracies = history["val_accuracy"]
    print(f"After {len(accuracies)} epochs the validation accuracy is {accuracies[-1]:.0%}.")


if __name__ == "__main__":
    main()
