"""The contrasts of a formula, such as ``~ batch + genotype * treatment``, through formulaic."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS

from jaxcount.effects.contrasts import MOST_COLUMNS, Contrast, Group, encoded
from jaxcount.effects.variables import levels_of

_QUOTED = re.compile("`([^`]*)`")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_SAFE_NODES = (
    *(ast.Expression, ast.Call, ast.keyword, ast.Name, ast.Load, ast.Constant, ast.List),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)


@contextmanager
def _reading(text: str) -> Iterator[None]:
    try:
        yield
    except (FormulaicError, SyntaxError) as error:
        cause = _COLOURS.sub("", str(error)).splitlines()[0]
        raise ValueError(f"{text!r} cannot be read: {cause}") from None


def _is_safe(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        owner = getattr(node.value, "id", None)
        is_ufunc = owner == "np" and isinstance(getattr(np, node.attr, None), np.ufunc)
        return is_ufunc or (owner == "contr" and not node.attr.startswith("_"))
    if isinstance(node, ast.Call) and not isinstance(node.func, ast.Attribute):
        return getattr(node.func, "id", None) in TRANSFORMS
    return isinstance(node, _SAFE_NODES)


def _headers(factor: Factor) -> list[str]:
    """The variables that a factor reads.

    formulaic runs a factor as Python, and a formula may come from somebody else's file of settings.
    So it may hold only arithmetic and formulaic's own transforms.
    """
    if factor.eval_method != Factor.EvalMethod.PYTHON:
        return [factor.expr] if factor.eval_method == Factor.EvalMethod.LOOKUP else []
    with _reading(factor.expr):
        nodes = list(ast.walk(ast.parse(_QUOTED.sub("0", factor.expr), mode="eval")))
    if not all(map(_is_safe, nodes)):
        raise ValueError(
            f"{factor.expr!r} is more than arithmetic and formulaic's transforms. Compute it "
            "first, as a column of the metadata."
        )
    # A variable may share its name with a transform, as ``center`` does, so its role decides.
    tools = [node.func for node in nodes if isinstance(node, ast.Call)]
    tools += [node.value for node in nodes if isinstance(node, ast.Attribute)]
    names = [node.id for node in nodes if isinstance(node, ast.Name) and node not in tools]
    return [*names, *_QUOTED.findall(factor.expr)]


def _terms(text: str) -> SimpleFormula:
    with _reading(text):
        terms = Formula(text)
    if not isinstance(terms, SimpleFormula):
        raise ValueError(f"A formula must have one part, with nothing before ~, unlike {text!r}.")
    return terms


class Model:
    """A formula, and the part of it that is tested: a term, or a weighted sum of coefficients.

    Attributes:
        headers: the variables that the formula reads.
        bare: those that are factors by themselves, and so may be levels or numbers.
        tested_headers: those of the tested term.
    """

    def __init__(self, formula: object, tested: object) -> None:
        if not isinstance(formula, str) or not isinstance(tested, str):
            raise ValueError("With a formula, both it and the variable to test must be texts.")
        self.terms = _terms(formula)
        self.tested = tested
        factors = [factor for term in self.terms for factor in term.factors]
        self.headers = list(dict.fromkeys(name for x in factors for name in _headers(x)))
        self.bare = [factor.expr for factor in factors if factor.expr in self.headers]
        self.tested_term = self._tested_term()
        tested_factors = self.tested_term.factors if self.tested_term else ()
        self.tested_headers = [name for factor in tested_factors for name in _headers(factor)]

    def _tested_term(self) -> Term | None:
        """Its factors may be named in any order, and one such as ``C(dose)`` by its variable."""
        wanted = sorted(_QUOTED.sub(r"\1", part).strip() for part in self.tested.split(":"))
        matches = []
        for term in self.terms:
            if wanted == sorted(factor.expr for factor in term.factors):
                return term
            if wanted == sorted(name for factor in term.factors for name in _headers(factor)):
                matches.append(term)
        return matches[0] if len(matches) == 1 else None

    def contrasts(self, variables: list[pd.Series]) -> list[Contrast]:
        """One for each column of the tested term, or else one for the sum."""
        for variable in variables:
            encoded(variable)  # It refuses too many levels, before they become columns.
        frame = pd.concat(variables, axis=1)
        with _reading(str(self.terms)), np.errstate(all="ignore"):
            matrix = self.terms.get_model_matrix(frame, context={}, na_action="ignore")
        columns = pd.DataFrame(np.asarray(matrix, float), columns=matrix.columns)
        is_finite = np.isfinite(columns).all()
        if not is_finite.all():
            raise ValueError(f"{is_finite.idxmin()!r} is not finite in every row.")
        if columns.shape[1] > MOST_COLUMNS + 1:
            raise ValueError(
                f"The formula has {columns.shape[1]} columns, and the limit is {MOST_COLUMNS}."
            )

        spec = matrix.model_spec
        if self.tested_term is None:
            weights = {self.tested: self._weights(spec)}
        else:
            units = np.eye(columns.shape[1])
            weights = {spec.column_names[i]: units[i] for i in spec.term_indices[self.tested_term]}
        return [_contrast(name, row, columns, spec, frame) for name, row in weights.items()]

    def _weights(self, spec: ModelSpec) -> np.ndarray:
        """Those of the coefficients in the tested sum."""
        # formulaic needs quotes round a name with a colon, which few people would guess.
        names = sorted(spec.column_names, key=len, reverse=True)
        quoted = re.sub("|".join(map(re.escape, names)), r"`\g<0>`", self.tested.replace("`", ""))
        try:
            constraints = spec.get_linear_constraints(quoted)
            (weights,) = constraints.constraint_matrix
            if weights.any() and not constraints.constraint_values.any():
                return weights
        except (FormulaicError, KeyError, ValueError, RuntimeError):
            pass
        terms = [str(term) for term in self.terms if term.degree]
        raise ValueError(
            f"{self.tested!r} must be one of the terms {terms}, or a weighted sum of the "
            f"coefficients {list(spec.column_names)}."
        )


def _contrast(
    name: str, weights: np.ndarray, columns: pd.DataFrame, spec: ModelSpec, frame: pd.DataFrame
) -> Contrast:
    """The same regression in other columns, of which the first has the sum as its coefficient."""
    pivot = columns.columns[np.abs(weights).argmax()]
    tested = columns[pivot] / weights[np.abs(weights).argmax()]
    others = (columns - np.outer(tested, weights)).drop(columns=pivot)

    # The groups are the combinations of the levels of the variables that the sum involves.
    terms = [term for term, indices in spec.term_indices.items() if weights[indices].any()]
    headers = [name for term in terms for factor in term.factors for name in _headers(factor)]
    involved = frame[list(dict.fromkeys(headers))]
    groups = []
    if headers and all(levels_of(involved[header]) for header in involved):
        influences = weights @ np.linalg.pinv(columns)
        for levels, rows in involved.groupby(list(involved), observed=True).groups.items():
            weight = round(influences[rows].sum(), 6)
            if weight:
                label = " and ".join(map(str, levels if isinstance(levels, tuple) else [levels]))
                groups.append(Group(label, frame.index.isin(rows), int(np.sign(weight))))
    return Contrast(name, pd.concat([tested.rename(name), others], axis=1), groups)
