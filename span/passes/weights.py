"""Turning weights into parameters of the main function, and back."""

from collections.abc import Mapping

from span.errors import InputError, UsageError
from span.ir.closure import recapture
from span.ir.dtypes import BOOL, INT32, INT64, Array
from span.ir.expr import Constant, Control, Expr, Function, Var
from span.ir.types import TensorType
from span.ir.values import as_value
from span.ir.visit import substitute
from span.module import Module, require_module, unique_names
from span.passes.dead_code import use_constants_directly
from span.passes.rewriting import rewrite
from span.provenance.mutator import ExprMutator


class Recapturer(ExprMutator):
    """Passes to each branch and loop the variables that took the place of its constants."""

    def visit_expr(self, expr: Expr) -> Expr:
        return recapture(expr) if isinstance(expr, Control) else expr


class _Lifter(Recapturer):
    def __init__(self, variables: Mapping[Constant, Var]) -> None:
        self._variables = variables

    def visit_constant(self, constant: Constant) -> Expr:
        return self._variables.get(constant, constant)


def lift_params(mod: Module) -> tuple[Module, dict[str, Array]]:
    """Make the named constants trailing parameters, and return their values.

    Small integer and bool tensors stay: they are shapes and flags, from which types were inferred.
    """
    weights = {
        constant: name
        for constant, name in mod.constant_names.items()
        if constant.name and not (constant.known is not None and constant.dtype in (INT64, INT32, BOOL))
    }
    by_name = {name: constant for constant, name in weights.items()}
    names = unique_names([*(param.name for param in mod.main.params), *by_name])[len(mod.main.params) :]
    variables = {old: Var(new, c.type, c.span) for new, (old, c) in zip(names, by_name.items(), strict=True)}
    lifted = mod.transform(_Lifter({constant: variables[name] for constant, name in weights.items()}))
    main = Function([*lifted.main.params, *variables.values()], lifted.main.body)
    return lifted.replace(main=main), {variables[name].name: constant.data for name, constant in by_name.items()}


def bind_params_by_name(mod: Module, params: Mapping[str, object]) -> Module:
    """Freeze the named parameters of the main function into constants.

    A name that is already frozen is accepted with the module's own array.
    """
    require_module(mod)
    if not isinstance(params, Mapping):
        raise UsageError(f"params must be a dict of arrays by name, not {type(params).__name__}")
    inputs = {param.name: param for param in mod.main.params if param.name not in mod.state}
    frozen = mod.params
    constants: dict[Expr, Expr] = {}
    for name, value in params.items():
        param = inputs.get(name)
        if param is None and name in frozen and frozen[name] is value:
            continue
        if param is None or not isinstance(param.type, TensorType):
            raise InputError(f"the module has no tensor parameter {name!r}; it has {', '.join(map(repr, inputs))}")
        data = as_value(value, param.type, f"parameter {name!r}", {})
        constants[param] = Constant(data.copy() if data.flags.writeable else data, param.span, name=name)
    remaining = [param for param in mod.main.params if param not in constants]
    bound = mod.replace(main=Function(remaining, substitute(mod.main.body, constants)))
    return rewrite(bound, use_constants_directly)
