"""Formulas in scalars, with their derivatives. Equal subexpressions are stored once."""

import numbers
from collections.abc import Sequence
from functools import partialmethod
from typing import NamedTuple

CONSTANT, INPUT, ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, SQRT, EXP, LOG, SIN, COS, TANH = range(13)
MAX_INSTRUCTIONS = 20_000


class Unsupported(Exception):
    """The function is too long for a formula, or does something that a formula cannot."""


class Instruction(NamedTuple):
    """An operation on the results of up to two earlier instructions, and on a number."""

    operation: int
    left: int = 0
    right: int = 0
    number: float = 0.0


class Formula:
    """A list of instructions that grows as its terms are combined."""

    def __init__(self, instructions: Sequence[Instruction] = ()) -> None:
        self.instructions = list(instructions)
        self._places = {instruction: i for i, instruction in enumerate(instructions)}

    def term(self, operation: int, left: int = 0, right: int = 0, number: float = 0.0) -> "Term":
        instruction = Instruction(operation, left, right, number)
        place = self._places.setdefault(instruction, len(self.instructions))
        if place == len(self.instructions):
            if place == MAX_INSTRUCTIONS:
                raise Unsupported
            self.instructions.append(instruction)
        return Term(self, place)

    def input(self, index: int) -> "Term":
        return self.term(INPUT, number=index)

    def constant(self, number: float) -> "Term":
        return self.term(CONSTANT, number=float(number))

    def gradient(self, output: "Term", inputs: Sequence["Term"]) -> list["Term"]:
        slopes = {output.place: self.constant(1)}
        for place in range(output.place, -1, -1):
            if place in slopes:
                for operand, partial in self._partials(place):
                    slopes[operand] = slopes[place] * partial + slopes.get(operand, 0)
        return [slopes.get(term.place, self.constant(0)) for term in inputs]

    def _partials(self, place: int) -> list[tuple[int, "Term | float"]]:
        operation, left, right, number = self.instructions[place]
        a, b, result = Term(self, left), Term(self, right), Term(self, place)
        if operation in (CONSTANT, INPUT):
            return []
        if operation in (ADD, SUBTRACT):
            return [(left, 1), (right, 1 if operation == ADD else -1)]
        if operation == MULTIPLY:
            return [(left, 2 * a)] if left == right else [(left, b), (right, a)]
        if operation == DIVIDE:
            return [(left, 1 / b), (right, -result * (1 / b))]
        slope = {
            POWER: lambda: number * a ** (number - 1),
            SQRT: lambda: 0.5 / result,
            EXP: lambda: result,
            LOG: lambda: 1 / a,
            SIN: a.cos,
            COS: lambda: -a.sin(),
            TANH: lambda: 1 - result * result,
        }
        return [(left, slope[operation]())]


class Term:
    """A scalar of a formula. NumPy arrays of terms broadcast, sum and multiply like any others."""

    __slots__ = ("formula", "place")

    def __init__(self, formula: Formula, place: int) -> None:
        self.formula, self.place = formula, place

    @property
    def number(self) -> float | None:
        """The value of a constant."""
        instruction = self.formula.instructions[self.place]
        return instruction.number if instruction.operation == CONSTANT else None

    def _with(self, operation: int, other: "Term | float") -> "Term":
        if not isinstance(other, Term):
            if not isinstance(other, numbers.Real):
                return NotImplemented  # an array, which repeats this for each entry
            other = self.formula.constant(float(other))
        places = [self.place, other.place]
        if operation in (ADD, MULTIPLY):
            places.sort()
        if operation == MULTIPLY and 0 in (self.number, other.number):
            return self.formula.constant(0)
        neutral = 0 if operation in (ADD, SUBTRACT) else 1
        if other.number == neutral:
            return self
        if self.number == neutral and operation in (ADD, MULTIPLY):
            return other
        return self.formula.term(operation, places[0], places[1])

    def __add__(self, other: "Term | float") -> "Term":
        return self._with(ADD, other)

    def __mul__(self, other: "Term | float") -> "Term":
        return self._with(MULTIPLY, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: "Term | float") -> "Term":
        return self._with(SUBTRACT, other)

    def __truediv__(self, other: "Term | float") -> "Term":
        return self._with(DIVIDE, other)

    def __rsub__(self, other: float) -> "Term":
        return self.formula.constant(other) - self

    def __rtruediv__(self, other: float) -> "Term":
        return self.formula.constant(other) / self

    def __neg__(self) -> "Term":
        return self * -1

    def __pow__(self, exponent: float) -> "Term":
        if exponent in (0, 0.5):
            return self.sqrt() if exponent else self.formula.constant(1)
        if exponent in range(1, 9):
            return self * self ** (exponent - 1)
        return self.formula.term(POWER, self.place, number=float(exponent))

    def _through(self, operation: int) -> "Term":
        return self.formula.term(operation, self.place)

    # NumPy's functions call the methods of their own names.
    sqrt, exp = partialmethod(_through, SQRT), partialmethod(_through, EXP)
    sin, cos = partialmethod(_through, SIN), partialmethod(_through, COS)
    log, tanh = partialmethod(_through, LOG), partialmethod(_through, TANH)
