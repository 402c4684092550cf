"""Python's own `if`, `while`, `for` and calls, which become regions by rewriting the source."""

# Importing these registers their intrinsics and their routes.
from zymase.frontend.builtins import iteration, maths, printing, reductions
from zymase.frontend.callees import callee, tripped
from zymase.frontend.control import comprehensions, exceptions, optionals
from zymase.frontend.indirect_calls import called_unseen, converting, functions_to_blame, tripwires
from zymase.frontend.interception import intercepting
from zymase.frontend.library_calls import ported_methods, without_libraries
from zymase.frontend.packages import PackageCalls
from zymase.frontend.reads import Reader
from zymase.frontend.rewrite.source import converted, deep_recursion, only_indexed
