import collections
import os
import random
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

import zymase as zy
from zymase import nn, optim
from zymase.dtypes import ELEMENT_NAMES

VERSION_1 = Path(__file__).with_name("checkpoint-v1.safetensors")
Pair = collections.namedtuple("Pair", "left right")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def training_state(seed):
    rng = np.random.default_rng(seed)
    model = nn.Chain(nn.Dense(2, 3, rng=rng), nn.BatchNorm(3), nn.Dropout(0.5, rng=rng))
    return {"model": model, "opt": optim.Adam(model, 0.1 + seed), "rng": rng, "epoch": seed}


def advance(state):
    x = state["rng"].normal(size=(4, 2)).astype(np.float32)
    return zy.train.step(state["model"], state["opt"], x, x[:, :1], nn.mse).item()


@pytest.mark.parametrize("place", [zy.to_host, zy.to_device])
def test_training_goes_on_with_the_same_bits(path, place):
    first, second = zy.to_device(training_state(0)), place(training_state(1))
    advance(first)
    nn.save(first, path)
    weight = second["model"][0].weight
    assert nn.load(second, path) is second
    assert second["model"][0].weight is weight and second["epoch"] == 0
    assert [advance(second) for _ in range(3)] == [advance(first) for _ in range(3)]


def test_version_1_still_loads():
    state = nn.load(training_state(1), VERSION_1)
    assert state["model"][0].weight.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert state["model"][1].running_var.tolist() == [2, 2, 2]
    assert state["opt"].exp_avg["layers.0.bias"].tolist() == [0.5, 0.5, 0.5]
    assert (state["opt"].lr, state["opt"].steps, state["epoch"]) == (0.1, 7, 3)
    assert state["rng"].random() == np.random.default_rng(5).random()
    assert state["model"][2].rng.integers(2**64, dtype=np.uint64) == 6457827717110365317


def test_the_file_is_plain_safetensors_and_always_the_same(path):
    contents = set()
    for _ in range(6):
        nn.save({"pair": Pair(np.arange(6).reshape(2, 3).T, [np.array(2.0)]), "n": 1}, path)
        contents.add(path.read_bytes())
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
        assert (metadata["zymase_format_version"], metadata["zymase_values"]) == ("2", '{"n": 1}')
        assert file.get_tensor("pair.left").tolist() == [[0, 3], [1, 4], [2, 5]]
        assert file.get_tensor("pair.right.0").shape == ()
    assert len(contents) == 1


@pytest.mark.parametrize("place", [lambda x: x, zy.to_device])
def test_every_kind_of_leaf(path, place):
    def state(n):
        dtypes = (bool, np.uint8, ">f4", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, complex)
        tied = np.full(2, 1e-320 * n)
        return {
            "arrays": [*(np.arange(n, n + 4).astype(t)[::2] for t in dtypes), np.zeros((0, 2))],
            'a "name"\n名': (tied, tied, np.array(1j * n)),
            "numbers": (2**80 * n, 0.1 * n, 1j * n, bool(n), np.float32(n), np.inf * (n - 0.5)),
        }

    nn.save(place(state(1)), path)
    loaded = zy.to_host(nn.load(place(state(0)), path))
    np.testing.assert_equal(loaded, state(1))
    assert list(map(type, loaded["numbers"])) == list(map(type, state(1)["numbers"]))


@pytest.mark.parametrize(
    "make",
    [
        *(zy.random.default_rng, np.random.RandomState, random.Random),
        *(
            lambda seed, kind=kind: np.random.Generator(kind(seed))
            for kind in (np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64)
        ),
    ],
)
def test_generators(path, make):
    rng = make(0)
    rng.random()
    nn.save(rng, path)
    assert nn.load(make(1), path).random() == rng.random()


def test_a_part_a_tuple_and_a_file_from_elsewhere(path):
    state = training_state(0)
    nn.save(state, path)
    layer = nn.load(nn.Dense(2, 3), path, prefix="model.layers.0")
    np.testing.assert_array_equal(layer.weight, state["model"][0].weight)
    nn.save((layer, 4), path)
    assert nn.load((layer, 0), path) == (layer, 4)
    safetensors.numpy.save_file({"w": np.ones(2)}, path)
    assert nn.load({"w": np.zeros(2), "n": 3}, path)["w"].tolist() == [1, 1]


@pytest.mark.parametrize("place", [zy.to_host, zy.to_device])
def test_a_load_that_fails_names_everything_and_changes_nothing(path, place):
    saved = {name: np.ones(2) for name in ("fits", "old", "older", "long", "wide")}
    nn.save(saved | {"n": 1, "rng": np.random.default_rng(0), "gone": 2}, path)
    target = {"fits": np.zeros(2), "new": np.zeros(2), "long": np.zeros(3), "n": 0}
    target = place(target | {"wide": np.zeros(2, np.float32), "rng": random.Random(0)})
    with pytest.raises(nn.CheckpointError) as raised:
        nn.load(target, path)
    for words in (
        *("missing tensor 'new'", "extra tensor 'old'", "extra tensor 'older'"),
        "misshapen tensor 'long': shape (2,) in the file, (3,) here",
        *("'wide' has dtype float64", "extra value 'gone'", "'rng' does not fit"),
    ):
        assert words in str(raised.value)
    assert target["fits"].tolist() == [0, 0] and target["n"] == 0


def test_a_read_only_array_is_refused_unless_it_is_the_same(path):
    nn.save([np.ones(2), np.ones(2)], path)
    target = [np.zeros(2), np.broadcast_to(0.0, 2)]
    with pytest.raises(nn.CheckpointError, match="'1' is read-only"):
        nn.load(target, path)
    assert not target[0].any()
    assert nn.load([target[0], np.broadcast_to(1.0, 2)], path)[0].all()


def test_truncated_foreign_and_newer_files(path):
    target = {"w": np.zeros(3)}
    nn.save({"w": np.ones(3)}, path)
    whole = path.read_bytes()
    newer = whole.replace(b'version":"2"', b'version":"3"')
    cases = [(whole[:n], "truncated") for n in range(len(whole))]
    for data, words in [*cases, (b"PK\3\4" * 9, "not a safetensors"), (newer, "version is '3'")]:
        path.write_bytes(data)
        with pytest.raises(nn.CheckpointError, match=words):
            nn.load(target, path)
    assert not target["w"].any()


def test_a_change_to_any_byte_is_refused(path):
    def state(n):
        return {"w": np.full(3, n, np.float32), "z": np.array(1j * n), "log": [0.5] * n}

    nn.save(state(1), path)
    whole, target = path.read_bytes(), state(0)
    for position in range(len(whole)):
        data = bytearray(whole)
        data[position] ^= 3  # It turns the version into 1.
        path.write_bytes(data)
        with pytest.raises(nn.CheckpointError):
            nn.load(target, path)
    np.testing.assert_equal(target, state(0))


def test_a_zeroed_end_is_refused_and_an_edit_without_metadata_is_not(path):
    nn.save({"w": np.ones(2000)}, path)
    path.write_bytes(path.read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(nn.CheckpointError, match=r"checksum.*without its metadata"):
        nn.load({"w": np.zeros(2000)}, path)
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path)
    assert nn.load({"w": np.zeros(2000)}, path)["w"].sum() == 2000 - 512


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_file_keeps_its_mode(path, mode):
    module = zy.Module.parse(
        "func.func @main(%x: tensor<f32>) -> tensor<f32> {return %x : tensor<f32>}"
    )
    path.touch()
    path.chmod(mode)
    for save in (lambda: nn.save(np.ones(1), path), lambda: module.save(path)):
        save()
        assert path.stat().st_size and path.stat().st_mode & 0o777 == mode


@pytest.mark.parametrize("dtype", ELEMENT_NAMES, ids=str)
def test_every_dtype_that_compiles_loads_again(path, dtype):
    x = np.array([[0, 1, 2]]).astype(dtype)
    nn.save([x, x[0, 1], [x.copy()]], path)
    for found, expected in zip(
        nn.load([np.zeros_like(x), x[0, 0], []], path), [x, x[0, 1], [x]], strict=True
    ):
        found, expected = np.asarray(found), np.asarray(expected)
        assert (found.dtype, found.shape, found.tobytes()) == (
            dtype,
            expected.shape,
            expected.tobytes(),
        )


def test_records_take_their_length_from_the_file(path):
    saved = {
        "losses": [0.5, np.float32(0.25), zy.to_device(np.float32(2))],
        "history": {"loss": [1.0], "val": []},
        "log": [{"epoch": 1, "pair": (2.0, None)}],
        "by_epoch": {3: 0.5},
        "recent": collections.deque([1, 2], 2),
        "best": np.float32(0.25),
        "best_epoch": 4,
    }
    nn.save(saved, path)
    losses = []
    target = {"losses": losses, "history": {"loss": [], "val": [9.0, 9.0]}, "log": []}
    target |= {
        "by_epoch": {},
        "recent": collections.deque(maxlen=2),
        "best": np.inf,
        "best_epoch": None,
    }
    assert nn.load(target, path) == zy.to_host(saved) and target["losses"] is losses
    assert [type(x) for x in losses] == [float, np.float32, np.float32]


@pytest.mark.parametrize(
    ("saved", "target"),
    [
        (nn.Dense(1, 1), nn.Dense(1, 1, bias=False)),
        (nn.Chain(nn.Dense(1, 1)), nn.Chain()),
        ([np.ones(1), np.ones(1)], [np.zeros(1)]),
        ({"log": [1.0], "w": np.ones(1)}, {"log": [], "w": np.ones(2)}),
    ],
)
def test_a_model_does_not_grow_to_fit_a_file(path, saved, target):
    nn.save(saved, path)
    before = repr(target)
    with pytest.raises(nn.CheckpointError, match="strict=False"):
        nn.load(target, path)
    assert repr(target) == before


def test_the_leaves_that_release_0_1_0_could_not_load_again():
    target = {"losses": [], "z": np.zeros(1, complex), "small": np.zeros(1, "float8_e4m3fnuz")}
    nn.load(target, VERSION_1.with_name("leaves-v1.safetensors"))
    assert (target["losses"], target["z"][0], float(target["small"][0])) == (
        [0.5, 0.25],
        1 + 2j,
        1.5,
    )


def test_a_foreign_complex_tensor(path):
    header = b'{"z":{"dtype":"C64","shape":[2],"data_offsets":[0,16]}}'
    z = np.array([1 + 2j, 3j], np.complex64)
    path.write_bytes(len(header).to_bytes(8, "little") + header + z.tobytes())
    assert nn.load({"z": np.zeros(2, np.complex64)}, path)["z"].tolist() == z.tolist()


def test_a_load_that_is_not_strict_casts_and_names_what_it_skips(path):
    saved = {"body": np.full(2, 0.1), "head": np.ones(3), "old": np.ones(1), "n": 3}
    nn.save(saved | {"huge": np.full(1, 1e9), "half": np.full(1, 0.5)}, path)
    target = {"body": np.zeros(2, np.float32), "head": np.zeros(2), "new": np.zeros(1), "n": 0}
    target |= {"huge": np.zeros(1, np.float16), "half": np.zeros(1, int)}
    assert nn.load(target, path, strict=False) == ["half", "head", "huge", "new", "old"]
    assert target["body"].tolist() == [np.float32(0.1)] * 2 and target.pop("n") == 3
    assert [name for name, x in target.items() if x.any()] == ["body"]


def test_a_save_that_fails_leaves_the_old_file(path, monkeypatch):
    nn.save(np.ones(2), path)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"state\.safetensors"):
        nn.save(np.zeros(2), path)
    assert nn.load(np.zeros(2), path).all() and list(path.parent.iterdir()) == [path]


def test_what_cannot_be_saved_is_refused(path):
    with pytest.raises(zy.Error, match="the object first"):
        nn.save(path, np.ones(2))
    with pytest.raises(zy.Error, match=r"both be named .a\.b."):
        nn.save({"a.b": np.ones(1), "a": {"b": np.ones(1)}}, path)
    with pytest.raises(zy.Error, match="dtype object"):
        nn.save([np.ones(1), np.array([None])], path)
    with pytest.raises(zy.Error, match="outside compiled"):
        zy.jit(lambda x: nn.save(x, path))(np.ones(1))
    assert not path.exists()
