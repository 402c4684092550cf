"""Rewrites a long chain of `elif`s into shallow `if`s, since deep regions cost quadratic time.

The tests come first, in short chains that follow each other, and only note the number of the arm
to take. A balanced tree of `if`s on that number then leads to the arm's statements.
"""

import ast
import itertools
from collections.abc import Sequence

from zymase.frontend.rewrite.trees import OwnStatements, at, contains, invoke, load, store

LONGEST = 8


class ShortChains(OwnStatements):
    def __init__(self) -> None:
        self._numbers = itertools.count()

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        links = [node]
        while len(rest := links[-1].orelse) == 1 and isinstance(rest[0], ast.If):
            links.append(rest[0])
        if len(links) <= LONGEST or contains((link.test for link in links), ast.NamedExpr):
            return self.generic_visit(node)
        blocks = [ast.Module(x, []) for x in (*(link.body for link in links), links[-1].orelse)]
        for block in blocks:
            self.generic_visit(block)
        chain = _Chain(next(self._numbers), links, [block.body for block in blocks])
        return [at(statement, node) for statement in chain.statements()]


class _Chain:
    def __init__(self, number: int, links: Sequence[ast.If], arms: list[list[ast.stmt]]) -> None:
        self._met, self._arm = f"_zy_arms_{number}", f"_zy_arm_{number}"
        self._links, self._arms = links, arms

    def statements(self) -> list[ast.stmt]:
        done: list[ast.stmt] = [store(self._met, invoke("arms")), self._tests(0)]
        for start in range(LONGEST, len(self._links), LONGEST):
            is_open = self._ask("is_undecided", -start)
            done.append(at(ast.If(is_open, [self._tests(start)], []), self._links[start]))
        return done + self._tree(0, len(self._arms))

    def _tests(self, start: int) -> ast.stmt:
        """If all of them fail, the number is minus that of the next test."""
        end = min(start + LONGEST, len(self._links))
        chain = self._pick(end if end == len(self._links) else -end)
        for number in reversed(range(start, end)):
            link = self._links[number]
            chain = at(ast.If(link.test, [self._pick(number)], [chain]), link)
        return chain

    def _tree(self, start: int, stop: int) -> list[ast.stmt]:
        if stop - start == 1:
            return self._arms[start]
        middle = (start + stop) // 2
        halves = self._tree(start, middle), self._tree(middle, stop)
        test = self._ask("is_in_first_half", start, middle, stop)
        return [at(ast.If(test, *halves), self._links[middle - 1])]

    def _pick(self, number: int) -> ast.stmt:
        return store(self._arm, invoke("pick", load(self._met), ast.Constant(number)))

    def _ask(self, name: str, *numbers: int) -> ast.expr:
        return invoke(name, load(self._met), load(self._arm), *map(ast.Constant, numbers))
