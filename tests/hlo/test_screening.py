import numpy as np

import zymase as zy
from zymase.hlo.formats import screening

TEXT = "func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }"


def test_a_valid_module_is_not_blamed_for_the_death_of_an_old_child(monkeypatch):
    zy.Module.parse(TEXT)
    child = screening._child

    def die(_):
        child.stop()
        raise EOFError

    monkeypatch.setattr(child, "ask", die)
    assert zy.Module.parse(TEXT)(np.float32(2)) == 2
