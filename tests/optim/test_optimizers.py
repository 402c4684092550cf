import copy
import dataclasses
import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from scipy import optimize

import zymase as zy
from zymase import nn, optim


@dataclasses.dataclass
class Mixed:
    weight: np.ndarray
    mean: nn.State[np.ndarray]
    table: zy.Static[np.ndarray]
    counts: np.ndarray
    scale: float = 2.0


def test_only_float_arrays_outside_state_are_updated():
    model = Mixed(np.ones(2), np.ones(2), np.ones(2), np.ones(2, int))
    grads = zy.grad(lambda m: np.sum(m.weight * m.mean * m.table * m.counts) * m.scale)(model)
    optim.SGD(model, 0.25, weight_decay=1.0).update(model, grads)
    assert model.weight.tolist() == [0.25, 0.25] and model.scale == 2
    assert model.mean.tolist() == model.table.tolist() == model.counts.tolist() == [1, 1]
    assert optim.clip_grad_norm(grads, 1.0) == np.sqrt(8)
    np.testing.assert_allclose([grads.weight, grads.mean], [[0.5**0.5] * 2, [2, 2]], rtol=1e-6)
    optim.clip_grad_value(grads, 0.5)
    assert grads.weight.tolist() == [0.5, 0.5]


def test_fields_may_be_marked_where_they_are_assigned():
    class State:
        def __init__(self):
            self.weight = np.ones(1)

    class Model:
        def __init__(self):
            self.mean: nn.State[np.ndarray] = np.ones(1)
            self.table: zy.Static[np.ndarray] = np.ones(1)
            self.inner: State = State()

    assert list(nn.parameters(Model())) == ["inner.weight"]
    assert list(nn.arrays(Model())) == ["mean", "inner.weight"]


AT_THE_PROMPT = """
class Model:
    {declaration}
    def __init__(self):
        self.a = self.b = np.ones(1)
        self.c, self.d = np.ones(1), (np.ones(1) + 1)
        self.e: np.ndarray = np.ones(1)
        self.mean: nn.State[np.ndarray] = np.ones(1)
"""


def test_a_mark_that_cannot_be_read_is_refused_and_one_in_any_method_is_read():
    def model(declaration):
        exec(AT_THE_PROMPT.format(declaration=declaration), scope := {"np": np, "nn": nn})
        return scope["Model"]()

    with pytest.raises(zy.ArgumentError, match=r"`mean: nn.State\[np.ndarray\]`"):
        optim.SGD(model(""))
    assert list(nn.parameters(model("mean: nn.State[np.ndarray]"))) == ["a", "c", "d", "e"]

    class Reset:
        def reset(self):
            self.mean: nn.State[np.ndarray] = np.ones(1)
            return self

    assert nn.parameters(Reset().reset()) == {}


def test_adam_takes_steps_of_its_rate_and_a_tied_weight_moves_once():
    tied = np.zeros(2)
    model = {"a": tied, "b": tied}
    opt = optim.Adam(model, 0.5)
    for _ in range(3):
        opt.update(model, zy.grad(lambda m: m["a"] @ [1, 3] + m["b"] @ [1, -7])(model))
    np.testing.assert_allclose(tied, [-1.5, 1.5], rtol=1e-7)


def tree():
    body = nn.Chain(nn.Dense(1, 1, rng=0), nn.Dense(1, 1, rng=1))
    return {"body": body, "body2": nn.Dense(1, 1, rng=2), "tied": body[1].weight}


@pytest.mark.parametrize(
    ("frozen", "expected"),
    [
        (["body2"], "2w 2b"),
        ("body", "0w 0b 1w 1b"),
        (["body.layers.0.weight", "tied"], "0w 1w"),
        (["body.1"], "1w 1b"),
        (["['body'].layers[0].bias", "body[1].bias"], "0b 1b"),
        ([("body", 0)], "0w 0b"),
        (["*.bias"], "0b 1b 2b"),
        (lambda model: [model["body"][0], model["body2"].bias], "0w 0b 2b"),
    ],
)
def test_frozen_parameters(frozen, expected):
    model = tree()
    opt = optim.AdamW(model, frozen=frozen(model) if callable(frozen) else frozen)
    names = dict(zip(["0w", "0b", "1w", "1b", "2w", "2b"], nn.parameters(model), strict=True))
    assert set(opt.exp_avg) == {name for key, name in names.items() if key not in expected}


def test_frozen_and_undecayed_parameters_and_missing_gradients():
    model = {name: np.ones(1) for name in "abcd"}
    opt = optim.SGD(model, 0.5, weight_decay=0.5, clip_norm=2**0.5, frozen=["a"], no_decay=["b"])
    opt.update(model, {"a": np.full(1, 1e9), "b": np.full(1, 4.0), "c": np.full(1, 4.0), "d": None})
    np.testing.assert_allclose(np.ravel([*model.values()]), [1, 0.5, 0.25, 1], atol=1e-6)


def test_the_gradient_of_a_frozen_part_is_not_computed():
    model, x = nn.Chain(nn.Dense(2, 2, rng=0), nn.Dense(2, 2, rng=0)), np.ones((3, 2), np.float32)
    steps = (zy.train.step.lower(model, optim.SGD(model, frozen=f), x, x) for f in (None, [0]))
    assert [str(step).count("dot_general") for step in steps] == [5, 3]


def test_a_changing_rate_never_retraces():
    x = zy.to_device(np.zeros(1))
    opt, step = optim.SGD(x, 1.0), zy.jit(lambda x, opt: opt.update(x, np.ones(1)))
    for _ in range(4):
        step(x, opt)
        opt.lr *= 0.5
    assert (x.item(), opt.lr, opt.steps.item()) == (-1.875, 0.0625, 4)
    assert step.cache_info().traces == 1 and type(opt.rate) is zy.DeviceArray


def test_a_schedule_is_any_function_of_the_step():
    def staircase(step):
        if step < 2:
            return 1
        return 0.25

    x = np.zeros(1)
    opt, step = optim.SGD(x, staircase), zy.jit(lambda x, opt: opt.update(x, np.ones(1)))
    for _ in range(4):
        step(x, opt)
    assert (x[0], opt.lr, step.cache_info().traces) == (-2.5, 0.25, 1)
    rates = optim.warmup(optim.cosine(4.0, 2, final=2.0), 2)(np.arange(6))
    np.testing.assert_allclose(rates, [2, 4, 4, 3, 2, 2])


def halve(opt):
    opt.lr *= 0.5


def halve_in_full(opt):
    opt.lr = max(0.5 * opt.lr, 0.0)


@pytest.mark.parametrize("change", [halve, halve_in_full, zy.jit(halve)])
def test_a_rate_that_is_computed_from_itself_scales_the_schedule(change):
    x = np.zeros(1)
    opt, rates = optim.SGD(x, np.sqrt), []  # The rate starts at 0.
    for step in range(5):
        if step in (0, 4):
            change(opt)
        before = x[0]
        opt.update(x, np.ones(1))
        rates.append(before - x[0])
    np.testing.assert_allclose(rates, np.sqrt(range(5)) / [2, 2, 2, 2, 4])
    opt.lr = 3.0
    opt.update(x, np.ones(1))
    assert opt.lr == 3 and type(opt.lr) is float
    opt.lr = np.square
    assert opt.lr == 36


def test_every_assignment_takes_effect():
    model = {"body": {"w": np.zeros(1)}, "head": np.zeros(1)}
    opt, grads = optim.SGD(model, 1.0, trainable="head"), zy.tree_map(np.ones_like, model)
    step = zy.jit(lambda model, opt: opt.update(model, grads))

    def after(**settings):
        for name, value in settings.items():
            setattr(opt, name, value)
        step(model, opt)
        return [model["body"]["w"][0], model["head"][0]]

    assert after() == [0, -1] and opt.frozen == {"body.w"}
    assert after(frozen=[model["head"]]) == [-1, -1] and opt.trainable == {"body.w"}
    assert after(trainable=None, no_decay=["bo*"], weight_decay=1.0) == [-2, -1]
    assert after(momentum=0.5, weight_decay=0.0) == [-3, -2]
    assert after() == [-4.5, -3.5]
    with pytest.raises(zy.ArgumentError, match="'tail', which matches no array"):
        opt.frozen = ["tail"]
    with pytest.raises(zy.ArgumentError, match="give a name"):
        copy.deepcopy(opt).frozen = [model["head"]]


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_thawed_parameter_starts_afresh_and_its_state_loads_anywhere(is_copied, tmp_path):
    def start():
        model = zy.to_device({"a": np.zeros(1), "b": np.zeros(1)})
        return model, optim.Adam(model, 0.5, eps=0.0, frozen=["b"])

    (model, opt), grads = start(), {"a": np.ones(1), "b": np.full(1, 7.0)}
    for _ in range(3):
        opt.update(model, grads)
    opt = pickle.loads(pickle.dumps(opt)) if is_copied else opt
    opt.frozen = []
    opt.update(model, grads)
    np.testing.assert_allclose([model["a"].item(), model["b"].item()], [-2, -0.5])
    nn.save(opt, tmp_path / "opt")
    loaded = nn.load(start()[1], tmp_path / "opt")
    np.testing.assert_equal(*(zy.to_host(nn.arrays(x)) for x in (loaded, opt)))


def test_an_optimiser_that_release_0_1_0_pickled_goes_on():
    stored = Path(__file__).parents[1] / "train" / "artifacts" / "fit-0.1.0.pickle"
    model, opt = pickle.loads(stored.read_bytes())
    assert opt.lr == pytest.approx(0.05 + 0.05 * np.cos(np.pi * 6 / 20))
    before, rate = model[0].bias.copy(), opt.lr
    opt.frozen = []
    opt.update(model, zy.tree_map(np.ones_like, model))
    assert opt.steps == 7 and np.all(model[0].bias < before - rate / 4)


def test_lion_follows_its_paper():
    rng = np.random.default_rng(0)
    x, mean = rng.normal(size=5), 0
    opt, expected = optim.Lion(x, 0.1, weight_decay=0.3), x.copy()
    for gradient in rng.normal(size=(10, 5)):
        opt.update(x, gradient)
        expected -= 0.1 * (np.sign(0.9 * mean + 0.1 * gradient) + 0.3 * expected)
        mean = 0.99 * mean + 0.01 * gradient
    np.testing.assert_allclose(x, expected)


def test_muon_maps_the_singular_values_of_matrices_and_gives_adamw_the_rest():
    rng = np.random.default_rng(0)
    model = {"kernel": np.ones((2, 2, 9)), "tall": np.ones((5, 2)), "bias": np.ones(2)}
    grads = zy.tree_map(lambda x: rng.normal(size=x.shape), model)
    optim.Muon(model, 0.5).update(model, grads)
    for name, gain in (("kernel", 1.5), ("tall", 1)):
        u, s, vh = np.linalg.svd(grads[name].reshape(-1, grads[name].shape[-1]), False)
        s /= np.linalg.norm(s)
        for _ in range(5):
            s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
        np.testing.assert_allclose(model[name].ravel(), 0.95 - 0.5 * gain * (u * s @ vh).ravel())
    np.testing.assert_allclose(model["bias"], 0.95 - 0.5 * np.sign(grads["bias"]), rtol=1e-6)


def test_lbfgs_finds_the_end_of_rosenbrocks_valley():
    def loss(model, a):
        x = model["x"]
        return np.sum(a * (x[1:] - x[:-1] ** 2) ** 2 + (model["one"] - x[:-1]) ** 2)

    start = np.array([-1.2, 1.0, 0.5])
    model = {"x": start.copy(), "one": np.ones(())}
    opt = optim.LBFGS(model, history_size=5, frozen=["one"])
    assert opt.minimize(model, loss, 100.0, max_iter=200) < 1e-14
    np.testing.assert_allclose(model["x"], 1, atol=1e-6)
    theirs = optimize.minimize(optimize.rosen, start, jac=optimize.rosen_der, method="L-BFGS-B")
    assert opt.steps < 2 * theirs.nit


@pytest.mark.parametrize(("dtype", "unit"), [(np.float32, 1e20), (np.float64, 1e200)])
def test_clipping_survives_squares_that_overflow(dtype, unit):
    grads = [np.array([3 * unit], dtype), np.array([4 * unit], dtype)]
    np.testing.assert_allclose(optim.clip_grad_norm(grads, 1.0), 5 * unit, rtol=1e-6)
    np.testing.assert_allclose(np.ravel(grads), [0.6, 0.8], rtol=1e-6)


def test_whole_runs_compile_and_differentiate():
    def final(lr, x):
        x = x.copy()
        opt = optim.SGD(x, lr, momentum=0.0)
        for _ in range(300):
            opt.update(x, zy.grad(lambda x: x @ x / 2)(x))
        return x.sum()

    value, slope = zy.value_and_grad(final)(0.01, np.ones(2))
    np.testing.assert_allclose([value, slope], [2 * 0.99**300, -600 * 0.99**299])


def test_half_precision_parameters_get_float32_moments():
    x = np.ones(2, ml_dtypes.bfloat16)
    opt = optim.Adam(x, 0.25)
    opt.update(x, x.copy())
    assert opt.exp_avg[""].dtype == np.float32 and x.tolist() == [0.75, 0.75]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: optim.SGD(m, -1.0), "lr must be at least 0"),
        (lambda m: optim.SGD(m, "fast"), "lr must be a number"),
        (lambda m: optim.SGD(m, nesterov=True), "needs a momentum"),
        (lambda m: optim.Adam(m, betas=(0.9, 1)), "below 1"),
        (lambda m: optim.Adam({"n": 1.0}), "no float arrays"),
        (lambda m: optim.Adam(m, frozen=["v"]), "'v', which matches no array.*are w"),
        (lambda m: optim.Adam(m).update(m, None), "grads is None"),
        (lambda m: optim.Adam(m).update(m, {"v": m["w"]}), r"grads lacks \['w'\]"),
        (lambda m: optim.SGD(m).update(m, {"w": np.ones(1)}), r"grads\['w'\] is"),
        (lambda m: optim.Adam({"w": np.ones(1)}).update(m, m), r"w of shape \(2,\), not \(1,\)"),
        (lambda m: optim.SGD({"v": np.ones(2)}).update(m, m), "lacks v, also has w"),
    ],
)
def test_bad_input_changes_nothing(call, words):
    model = {"w": np.ones(2)}
    with pytest.raises((TypeError, ValueError), match=rf"(?s){words}.*test_optimizers\.py"):
        call(model)
    assert model["w"].tolist() == [1, 1]
