"""Walk a jaxpr into its calls, scans, loops and taken branches."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kerasprof.analysis.needed_ops import needed_nodes
from kerasprof.backends.jax.scopes import tensor_of, traced_calls
from kerasprof.traces.annotations import join
from kerasprof.traces.marks import Owner, Resolver, is_gradient
from kerasprof.traces.program import LayerCall, Node, Program, Tensor
from kerasprof.traces.program_builder import ProgramBuilder, shares_of_branches

SERIAL = re.compile(r"\.kp\d+c(\d+)")
_LOOK_AHEAD = 100
_CALLED = ("jaxpr", "call_jaxpr", "fun_jaxpr")


class _Where(NamedTuple):
    scope: str
    entries: float | None
    """How often the trace's steps entered it."""


class JaxprWalker:
    def __init__(self, resolve: Resolver, branch_runs: Mapping[tuple[str, int], int]) -> None:
        self._builder = ProgramBuilder()
        self._resolve = resolve
        self._branch_runs = branch_runs
        self._arguments: list[Tensor] = []
        self._runs: dict[int, float | None] = {}
        """How often each call with an op ran, by its serial number."""
        self._op_by_op: set[int] = set()
        """Calls that were traced, and then run with each op as a program of its own."""

    def add(self, jaxpr: Any, scope: str, entries: int) -> None:
        """One run of a whole program, called inside the annotations `scope`."""
        inputs = [self._new(var) for var in _open(jaxpr).invars]
        self._arguments += inputs
        if not is_gradient(scope):
            self._op_by_op.update(map(int, SERIAL.findall(scope)))
        program, start = self._builder.program, len(self._builder.program.calls)
        outputs = self._walk(jaxpr, inputs, _Where(scope, entries))
        program.results.update(tensor.id for tensor in outputs)
        for serial, count in _most_runs(program.calls[start:]).items():
            known = self._runs.get(serial, 0)
            self._runs[serial] = None if count is None or known is None else known + count

    def finish(self) -> Program:
        program = self._builder.program
        _pair_gradients(program.nodes)
        program.calls = self._calls(program)
        return program

    def _new(self, var: Any) -> Tensor:
        return tensor_of(var.aval, self._builder.new_id())

    def _walk(self, jaxpr: Any, inputs: Sequence[Tensor], where: _Where) -> list[Tensor]:
        jaxpr = _open(jaxpr)
        # Where a call's operands aren't its jaxpr's own, its constants come first.
        ids = {var: t.id for var, t in zip(reversed(jaxpr.invars), reversed(inputs), strict=False)}

        def read(var: Any) -> Tensor:
            return tensor_of(var.aval, 0 if hasattr(var, "val") else ids.get(var, 0))

        opened: set[str] = set()
        for eqn in jaxpr.eqns:
            names = str(eqn.source_info.name_stack)
            inner = where._replace(scope=join(where.scope, names))
            for serial in () if is_gradient(inner.scope) else set(SERIAL.findall(names)) - opened:
                opened.add(serial)
                # A stand-in, for the builder to count with the loops and branches around it.
                self._builder.program.calls.append(LayerCall(Owner("", (int(serial),)), (), ()))
            outputs = self._equation(eqn, [read(var) for var in eqn.invars], inner)
            ids.update((var, tensor.id) for var, tensor in zip(eqn.outvars, outputs, strict=False))
        return [read(var) for var in jaxpr.outvars]

    def _equation(self, eqn: Any, inputs: list[Tensor], where: _Where) -> list[Tensor]:
        name, params = eqn.primitive.name, eqn.params
        if name == "scan":
            return self._scan(eqn, inputs, where)
        if name == "while":
            return self._while(eqn, inputs, where)
        if name == "cond":
            return self._cond(eqn, inputs, where)
        called = next((params[key] for key in _CALLED if hasattr(params.get(key), "eqns")), None)
        if called is not None and not name.startswith(("reduce", "pallas", "scatter")):
            start = self._builder.bookmark()
            outputs = self._walk(called, inputs, where)
            if name == "shard_map":
                self._builder.scale(start, math.prod(params["mesh"].shape.values()))
            return outputs
        outputs = [self._new(var) for var in eqn.outvars]
        self._add_node(name, inputs, outputs, where, params, effect=bool(eqn.effects))
        return outputs

    def _add_node(
        self,
        name: str,
        inputs: list[Tensor],
        outputs: list[Tensor],
        where: _Where,
        attrs: Any,
        effect: bool = False,
    ) -> None:
        scope = join(where.scope, name)
        node = Node(
            name=scope,
            type=name,
            owner=self._resolve(scope),
            inputs=tuple(inputs),
            outputs=tuple(outputs),
            attrs=attrs,
            runs=1,
            effect=effect,
        )
        self._builder.program.nodes.append(node)

    def _loop(
        self,
        body: Any,
        fixed: list[Tensor],
        states: list[Tensor],
        sliced: list[Tensor],
        trips: float | None,
        where: _Where,
    ) -> list[Tensor]:
        builder = self._builder
        start = builder.bookmark()
        into = [state._replace(id=builder.new_id()) for state in states]
        inner = where._replace(entries=trips and where.entries and trips * where.entries)
        results = self._walk(body, [*fixed, *into, *sliced], inner)
        carried = [(a.id, b.id, c.id) for a, b, c in zip(states, into, results, strict=False)]
        builder.repeat(start, trips, carried, [tensor.id for tensor in results[len(states) :]])
        return results

    def _scan(self, eqn: Any, inputs: list[Tensor], where: _Where) -> list[Tensor]:
        params = eqn.params
        if "num_consts" in params:
            fixed, carried = params["num_consts"], params["num_carry"]
        else:
            fixed, carried = (len(group) for group in params["ft_in"].unpack()[:2])
        states, sliced = inputs[fixed : fixed + carried], inputs[fixed + carried :]
        results = self._loop(
            params["jaxpr"], inputs[:fixed], states, sliced, params["length"], where
        )
        stacked = [self._new(var) for var in eqn.outvars[carried:]]
        for result, output in zip(results[carried:], stacked, strict=True):
            self._add_node("scan", [result], [output], where, {})
        return [*results[:carried], *stacked]

    def _observed(self, name: str, branch: int, where: _Where) -> float | None:
        runs = self._branch_runs.get((join(where.scope, name), branch))
        return runs / where.entries if runs is not None and where.entries else None

    def _while(self, eqn: Any, inputs: list[Tensor], where: _Where) -> list[Tensor]:
        first, fixed = eqn.params["cond_nconsts"], eqn.params["body_nconsts"]
        trips = self._observed("while", 0, where)
        states = inputs[first + fixed :]
        return self._loop(
            eqn.params["body_jaxpr"], inputs[first : first + fixed], states, [], trips, where
        )

    def _cond(self, eqn: Any, inputs: list[Tensor], where: _Where) -> list[Tensor]:
        builder, branches = self._builder, eqn.params["branches"]
        shares = shares_of_branches(
            [self._observed("cond", i, where) for i in range(len(branches))]
        )
        outputs = [self._new(var) for var in eqn.outvars]
        for branch, share in zip(branches, shares, strict=True):
            start = builder.bookmark()
            inner = where._replace(entries=share and where.entries and share * where.entries)
            results = self._walk(branch, inputs[1:], inner) if share != 0 else []
            builder.scale(start, share)
            for result, output in zip(results, outputs, strict=False):
                builder.link(result.id, output.id)
        self._add_node("cond", inputs[:1], [], where, {}, effect=True)
        return outputs

    def _calls(self, program: Program) -> list[LayerCall]:
        """Those with an op that is needed, and those with no op at all inside one of them."""
        needed = {int(s) for node in needed_nodes(program) for s in SERIAL.findall(node.name)}
        has_ops = self._runs.keys() | self._op_by_op
        runs = {serial: count for serial, count in self._runs.items() if serial in needed}
        runs |= dict.fromkeys(self._op_by_op, 1)
        with_ops = {_layer(traced_calls[s].scope) for s in has_ops if s in traced_calls}
        # A call's serial number comes after its caller's, and before the next step's.
        for serial in range(min(runs, default=0), max(has_ops, default=-_LOOK_AHEAD) + _LOOK_AHEAD):
            call = traced_calls.get(serial)
            if (
                call
                and serial not in has_ops
                and call.parent in runs
                and _layer(call.scope) not in with_ops
            ):
                runs[serial] = runs[call.parent]
        calls = []
        for serial in sorted(runs.keys() & traced_calls.keys()):
            call = traced_calls[serial]
            if (owner := self._resolve(call.scope)) and owner.layers:
                inputs = (
                    call.inputs if call.parent else tuple(map(self._argument_like, call.inputs))
                )
                calls.append(LayerCall(owner, inputs, call.outputs, runs[serial], call.source))
        return calls

    def _argument_like(self, tensor: Tensor) -> Tensor:
        """The batch comes after the weights among a step's arguments."""
        return next((a for a in reversed(self._arguments) if a.shape == tensor.shape), tensor)


def _most_runs(stand_ins: Sequence[LayerCall]) -> dict[int, float | None]:
    """JAX may lift a part of a call out of its loop, so the most runs are the call's."""
    runs: dict[int, float | None] = {}
    for stand_in in stand_ins:
        known = runs.get(serial := stand_in.owner.layers[0], 0)
        runs[serial] = None if stand_in.runs is None or known is None else max(known, stand_in.runs)
    return runs


def _layer(scope: str) -> str:
    return re.sub(r"c\d+$", "", scope.rpartition(".kp")[2])


def _open(jaxpr: Any) -> Any:
    return getattr(jaxpr, "jaxpr", jaxpr)


def _pair_gradients(nodes: list[Node]) -> None:
    """A product and its gradients are made of tensors of the same three sizes."""
    forward: dict[tuple[Any, ...], Node] = {}
    for node in nodes:
        if node.type not in ("conv_general_dilated", "dot_general"):
            continue
        sizes = sorted(tensor.size or 0 for tensor in (*node.inputs, *node.outputs))
        key = node.type, node.owner.layers if node.owner else (), *sizes
        if not (node.owner and node.owner.gradient and not node.owner.extra):
            forward[key] = node
        elif (product := forward.get(key)) and node.type == "dot_general":
            node.attrs = {
                **node.attrs,
                "gradient_of_product": bool(product.attrs["dimension_numbers"][0][0]),
            }
        elif product:
            shapes = (tensor.shape for tensor in (*product.inputs, *product.outputs))
            node.attrs = {**node.attrs, "forward": (*shapes, product.attrs)}
