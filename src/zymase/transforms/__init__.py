"""`grad`, `vmap`, custom rules and the other functions that rewrite a traced function."""

from zymase.transforms import vectorize  # It implements `np.vectorize`.
