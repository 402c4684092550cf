"""Makes the module that XLA gets, for one target. `pipeline` lists the steps in order."""

from zymase.backends.gpu.precision import check_precision
from zymase.backends.options import compiler_options
from zymase.backends.pipeline import Convention, Prepared, lower, prepare, with_shardings
from zymase.backends.target import Target
