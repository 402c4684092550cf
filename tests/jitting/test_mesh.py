"""Sharded arrays on four devices. NumPy and the one-device run are the oracles."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.agreement import assert_same
from support.ir.modules import build
from support.sharded_training import train_step, training_data

import zymase as zy
from zymase import hlo, nn, optim

PLATFORM = None if len(zy.devices()) >= 4 else "cpu"
LINE = zy.Mesh({"data": 4}, PLATFORM)
SQUARE = zy.Mesh({"data": 2, "model": 2}, PLATFORM)
A = np.random.default_rng(0).normal(size=(8, 4))


@pytest.fixture(scope="module")
def on_one_device():
    params, x, y = training_data()
    step = zy.jit(train_step)
    return [step(params, x, y) for _ in range(5)], params


def data_parallel(params):
    return LINE, LINE.replicate(params)


def fully_sharded(params):
    kernel = LINE.shard(params.pop("kernel"), None, None, None, "data")
    return LINE, {"kernel": kernel} | LINE.shard(params, "data")


def tensor_parallel(params):
    splits = {"kernel": (), "w1": (None, "model"), "b1": ("model",), "w2": ("model",)}
    return SQUARE, {name: SQUARE.shard(p, *splits[name]) for name, p in params.items()}


@pytest.mark.parametrize("spread", [data_parallel, fully_sharded, tensor_parallel])
def test_a_training_step_gives_the_one_device_run(spread, on_one_device):
    params, *batch = training_data()
    mesh, params = spread(params)
    before = {name: p.sharding for name, p in params.items()}
    x, y = mesh.shard(batch, "data")
    step = zy.jit(train_step)
    losses = [step(params, x, y) for _ in range(5)]
    assert_same(zy.to_host((losses, params)), on_one_device)
    assert {name: p.sharding for name, p in params.items()} == before
    assert step.cache_info().traces == 1
    assert "all-reduce" in step.explain()
    executable = step._specializations[0].program.executable
    parts = [np.prod([mesh.shape[n] for n in p.sharding if n]) for p in params.values()]
    held = sum(p.nbytes // count for p, count in zip(params.values(), parts, strict=True))
    assert executable.memory().alias_size_in_bytes == held
    if spread is data_parallel:
        assert set(executable.collectives()) == {"all-reduce"}


@pytest.mark.parametrize(
    ("names", "parts"),
    [
        ((), [A] * 4),
        (("data",), [A[:4], A[:4], A[4:], A[4:]]),
        ((None, "model"), [A[:, :2], A[:, 2:]] * 2),
        (("model", "data"), [A[:4, :2], A[4:, :2], A[:4, 2:], A[4:, 2:]]),
        ((("data", "model"),), np.split(A, 4)),
        ((("model", "data"),), [A[:2], A[4:6], A[2:4], A[6:]]),
    ],
)
def test_each_device_holds_its_part_and_results_follow(names, parts):
    doubled = zy.jit(lambda a: a + a)(SQUARE.shard(A, *names))
    assert doubled.device == SQUARE and doubled.sharding == (*names, None, None)[:2]
    held = {piece.device.id: np.asarray(piece) for piece in doubled._read()._arrays}
    assert_same([held[device.id] for device in SQUARE.devices], [2 * part for part in parts])
    assert_same(zy.to_host(doubled), 2 * A)


def loop_with_writes(a):
    a = a.copy()
    for i in range(1, 8):
        a[i] += 0.5 * a[i - 1]
    while np.abs(a).sum() > 1:
        a *= 0.5
    return a


@pytest.mark.parametrize(
    "f",
    [
        lambda a: (a.T @ a, a.reshape(2, 4, 4) * 2, a.reshape(16, 2) * 2, a[1:] - a[:-1]),
        lambda a: (np.sort(a, 0), np.cumsum(a, 0), np.argmax(a), np.median(a), np.roll(a, 3, 0)),
        lambda a: (np.linalg.solve(a.T @ a, a[0]), np.linalg.svd(a)[1], np.fft.fft(a, axis=0)),
        lambda a: (a[np.argsort(a[:, 0])], np.concatenate([a, a[:3]]), a[:0] + 1, np.ones(3)),
        lambda a: (a[a > 0].sum(), (a[:6] > 0), {"same": a, "part": a[2:6, ::-1]}),
        loop_with_writes,
    ],
)
@pytest.mark.parametrize("sharded", [LINE.shard(A, "data"), SQUARE.shard(A, "model", "data")])
def test_numpy_code_is_unchanged(f, sharded):
    assert_same(zy.to_host(zy.jit(f)(sharded)), f(A))


@pytest.mark.parametrize("names", [("data",), ("model", "data")])
def test_reductions_across_devices_keep_nan_and_take_any_combiner(names):
    def f(a, rows):
        highest, lowest, bits = np.zeros((3, 4)), np.zeros((3, 4)), rows + 4
        np.maximum.at(highest, rows, a)
        np.minimum.at(lowest, rows, a)
        extremes = a.max(0), a.min(0), a.max(1), a.astype("f4").min(), np.nanmax(a, 0), a.argmax(0)
        others = np.bitwise_and.reduce(bits), np.bitwise_xor.reduce(bits), (a[:, 0] + 1j).prod()
        return highest, lowest, extremes, others, (a[:, 0] * 1j).max(), (a > 1).max(0)

    a, rows = A.copy(), np.array([0, 1, 2, 0, 1, 2, 0, 1])
    a[0, 1] = a[3, 2] = a[7, 3] = np.nan
    found = zy.jit(f)(SQUARE.shard(a, *names), SQUARE.shard(rows, names[0]))
    with np.errstate(invalid="ignore"):
        assert_same(zy.to_host(found), f(a, rows))


def windows_across_parts(a):
    images, kernel = a.reshape(1, 8, 4, 1), A[:3, :2].reshape(3, 2, 1, 1)
    spread = nn.conv_transpose(images, kernel, stride=3, dilation=2)
    return np.cumprod(a[:4], 1), np.cumprod(a[::-1], 0), spread, nn.avg_pool(images, 3, 2, 1)


def writes_one_index(a):
    row, i = a[0], a[0, 0].astype(int)
    row[i : i + 2] -= a[0, 3]
    row.flat[1::3] = row[-1]
    return a


def writes_few_rows(a):
    rows = (a[:2, :1] > 0).astype(int)
    a[:2][rows, 0] -= a[:2, 0::-1]
    return a


@pytest.mark.parametrize("f", [windows_across_parts, writes_one_index, writes_few_rows])
def test_what_the_partitioner_alone_gets_wrong(f):
    assert_same(zy.to_host(zy.jit(f)(SQUARE.shard(A, "data", "model"))), f(A.copy()))


def test_a_strided_write_across_parts():
    def f(m):
        a, c = m.reshape(12, 1), m[::2]
        a[::2] -= a[-1]
        c[[0, -1]] = np.sin(c)[:2]
        return m

    sharded = SQUARE.shard(np.arange(12.0), "data")
    assert_same(zy.to_host(zy.jit(f)(sharded)), f(np.arange(12.0)))


def test_scatters_on_which_the_partitioner_alone_aborts():
    def body(x, indices, updates, a, b, column, v):
        dims = hlo.ScatterDims((), (), (0,), (2,), (), 3)
        region = hlo.Region([hlo.scalar_type(a)] * 4, lambda p, q, r, s: [p + r, q * s])
        attrs = {"scatter_dimension_numbers": hlo.ScatterDims((0,), (1,), (), (), (1,), 0)}
        both = hlo.emit("scatter", [a, b, column, v, v], [a.type] * 2, attrs, [region]).results
        return [hlo.scatter(x, indices, updates, dims, hlo.add), *both]

    arrays = A[0], np.zeros((2, 2, 4, 0), int), A[:4].reshape(2, 2, 4), A, A, np.array([1]), A[:, 0]
    d, m = "data", "model"
    splits = [(m,), (None, d, m), (m, d), (m, d), (d, m), (), (m,)]
    module = zy.Module._of(build(body, *arrays))
    found = module(*(SQUARE.shard(x, *names) for x, names in zip(arrays, splits, strict=True)))
    assert_same(zy.to_host(found), module(*arrays))


def test_views_and_writes_outside_a_trace_keep_the_split():
    def update(a):
        a[3] = 7
        a[4:, 1] *= 2
        a[...] = np.asarray(a) + 1
        return a, a.T, a[2:6], a[1:4].sum()

    sharded = LINE.shard(A, "data")
    results = update(sharded)
    assert_same(zy.to_host(results), update(A.copy()))
    assert [x.sharding for x in results] == [("data", None), (None, "data"), ("data", None), ()]
    assert np.zeros_like(sharded).sharding == ("data", None)


def test_copies_are_independent_and_move_between_meshes():
    source = LINE.shard({"a": A, "count": np.array(3), "name": "x"}, "data")
    copies = [
        LINE.shard(source, None, "data"),
        LINE.shard(source, "data"),
        SQUARE.shard(source, "model"),
        zy.to_device(source, LINE),
        zy.to_device(source),
        copy.deepcopy(source),
        pickle.loads(pickle.dumps(source)),
    ]
    source["a"] += 1
    for other in copies:
        assert_same(zy.to_host(other), {"a": A, "count": np.array(3), "name": "x"})
    assert [x["a"].sharding[0] for x in copies[:6]] == [None, "data", "model", None, None, "data"]


def test_numpy_arguments_and_changing_numbers_are_replicated():
    @zy.jit
    def f(a, row, scale):
        row += a.sum(0)
        return a * scale

    row = np.zeros(4)
    for scale in (1.0, 2.0, 3.0):
        assert_same(zy.to_host(f(LINE.shard(A, "data"), row, scale)), A * scale)
    assert_same(row, 3 * A.sum(0))


def test_another_split_is_another_trace_and_an_equal_mesh_is_not():
    f = zy.jit(lambda a: a - a[::-1])
    for a in LINE.shard(A, "data"), zy.Mesh({"data": 4}, PLATFORM).shard(A, "data"):
        assert_same(zy.to_host(f(a)), A - A[::-1])
    assert f.cache_info().traces == 1
    assert_same(zy.to_host(f(LINE.shard(A, None, "data"))), A - A[::-1])
    assert "split as ('data',) to float64[8, 4] on" in f.explain()


def test_shard_inside_a_function_steers_the_partitioner():
    def loss(w, x):
        return np.sum(np.tanh(LINE.shard(x, "data") @ w))

    moved = zy.jit(lambda a: LINE.shard(a * 2, None, "data"))(LINE.shard(A, "data"))
    assert moved.sharding == (None, "data")
    gradient = zy.jit(zy.grad(loss, (0, 1)))
    slope = 1 - np.tanh(A @ A[0]) ** 2
    expected = (A.T @ slope, np.outer(slope, A[0]))
    assert_same(gradient(A[0], A), expected)
    assert "all-reduce" in gradient.explain()
    assert_same(zy.vmap(loss, (0, None))(A, A), np.tanh(A @ A.T).sum(0))
    saved = zy.Module.parse(zy.jit(loss).lower(A[0], A).serialize())
    assert_same(saved(A[0], A), np.tanh(A @ A[0]).sum())


def test_a_failed_check_raises_and_changes_nothing():
    @zy.jit
    def f(a, rows):
        a += 1
        return a[rows]

    a = LINE.shard(A, "data")
    with pytest.raises(IndexError, match="index 9"):
        f(a, LINE.shard(np.array([0, 1, 2, 9]), "data"))
    assert_same(zy.to_host(a), A)


def test_a_callback_runs_once_on_the_whole_array():
    seen = []

    def record(a):
        seen.append(a)
        return a[::-1]

    result = zy.jit(lambda a: zy.callback(record, a, a * 2) + a)(LINE.shard(A, "data"))
    assert_same((zy.to_host(result), seen), (2 * A[::-1] + A, [2 * A]))


def test_random_numbers_do_not_depend_on_the_mesh():
    f = zy.jit(lambda a, rng: a + rng.normal(size=a.shape))
    sharded = f(LINE.shard(A, "data"), LINE.replicate(zy.random.default_rng(3)))
    assert_same(zy.to_host(sharded), zy.to_host(f(A, zy.random.default_rng(3))))


def test_threads_queue_many_calls_without_a_deadlock():
    x = np.arange(4096.0)
    functions, sharded = (
        [lambda x: x - x.mean(), lambda x: x[::-1] * x.max()],
        LINE.shard(x, "data"),
    )

    def last_of_many(f):
        compiled = zy.jit(f)
        return zy.to_host([compiled(sharded) for _ in range(200)][-1])

    with ThreadPoolExecutor() as pool:
        assert_same(list(pool.map(last_of_many, functions)), [f(x) for f in functions])


def test_any_devices_in_any_order():
    last, first = LINE.devices[3], LINE.devices[0]
    for mesh in zy.Mesh({"a": 1, 'b"\n': -1}, [last, first]), zy.Mesh({'b"\n': 1}, [last]):
        assert_same(zy.to_host(np.cumsum(mesh.shard(A, 'b"\n'), 0)), np.cumsum(A, 0))
    assert (zy.to_device(A, last) + 1).device is last


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: zy.Mesh({"data": 4096}), ValueError, "JAX_NUM_CPU_DEVICES=4096"),
        (lambda: zy.Mesh({"data": 0}), ValueError, "must be positive"),
        (lambda: zy.Mesh({"data": 2.0}), TypeError, "must be integers"),
        (lambda: zy.Mesh(4), TypeError, "axis names and their sizes"),
        (lambda: zy.Mesh({"a": 3, "b": -1}, LINE.devices), ValueError, "do not fill"),
        (lambda: zy.Mesh({"a": 2}, LINE.devices[:1] * 2), ValueError, "different devices"),
        (lambda: LINE.shard(A, "model"), ValueError, "no axis 'model'"),
        (lambda: LINE.shard(A, "data", "data"), ValueError, "only one array axis"),
        (lambda: LINE.shard(A, None, None, "data"), ValueError, "3 axis names"),
        (lambda: LINE.shard({"w": A[:6]}, "data"), ValueError, r"\['w'\].*4 equal parts"),
        (lambda: zy.to_device(A) + LINE.replicate(A), zy.Error, "mesh.replicate"),
        (lambda: SQUARE.replicate(A) + LINE.replicate(A), zy.Error, "but the call runs on"),
    ],
)
def test_bad_input_names_the_cause_and_the_line(attempt, error, message):
    with pytest.raises(error, match=message) as raised:
        attempt()
    assert __file__ in str(raised.value)


def test_a_checkpoint_continues_on_another_mesh(tmp_path):
    def start(seed, place):
        rng = np.random.default_rng(seed)
        model = place(nn.Chain(nn.Dense(4, 8, np.tanh, rng=rng), nn.Dense(8, 4, rng=rng)))
        return model, optim.Adam(model, lr=0.05)

    @zy.jit
    def step(model, optimizer, x):
        value, grads = zy.value_and_grad(lambda m: nn.mse(m(x), x))(model)
        optimizer.update(model, grads)
        return value

    x, alone = A.astype(np.float32), start(0, zy.to_device)
    expected = [float(step(*alone, x)) for _ in range(4)]
    first = start(0, lambda model: LINE.shard(model, "data"))
    losses = [float(step(*first, LINE.shard(x, "data"))) for _ in range(2)]
    nn.save(first, tmp_path / "saved")
    second = start(1, lambda model: SQUARE.shard(model, None, "model"))
    nn.load(second, tmp_path / "saved")
    assert second[0][0].weight.sharding == (None, "model")
    losses += [float(step(*second, SQUARE.shard(x, "data"))) for _ in range(2)]
    np.testing.assert_allclose(losses, expected, rtol=1e-5)
