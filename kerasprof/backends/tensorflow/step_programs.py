"""From what Python ran in each step to that step's `Program`s."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import tensorflow as tf

from kerasprof.analysis.recording import Execution
from kerasprof.backends.tensorflow.eager_recorder import EagerOp, GraphRun, Spec, StepLog
from kerasprof.backends.tensorflow.functions import graphs_in, xla_graphs
from kerasprof.backends.tensorflow.graph_program import FETCHES, GraphWalker
from kerasprof.backends.tensorflow.lowerings import see_through_lowerings
from kerasprof.backends.tensorflow.scopes import graph_calls
from kerasprof.backends.tensorflow.shape_inference import Value, formula_attrs
from kerasprof.errors import one_line
from kerasprof.traces.annotations import join
from kerasprof.traces.marks import Resolver
from kerasprof.traces.program import LayerCall, Node, Program, Tensor
from kerasprof.traces.program_builder import ProgramBuilder
from kerasprof.traces.records import Trace

_REPLICA = re.compile(r"(?:^|/)replica_(\d+)/")


class StepPrograms:
    def __init__(
        self,
        trace: Trace,
        logs: Mapping[int, StepLog],
        resolve: Resolver,
        failure: Exception | None,
    ) -> None:
        self._resolve = cache(resolve)
        self._trace = trace
        self._made: dict[Any, Program] = {}
        self._fetched: dict[int, int] = {}
        self.jit_compiled = False
        plans = {number: list(self._plan(number, log)) for number, log in logs.items()}
        # A loop's trips are known for the whole trace, so they are shared among the runs of its graph.
        self._graph_runs = Counter(
            run.graph
            for plan in plans.values()
            for log, _ in plan
            for run in log.work
            if isinstance(run, GraphRun)
        )
        self.by_step = {
            number: [self._program(*part) for part in plan] for number, plan in plans.items()
        }
        for program in self._made.values() if failure else ():
            program.gaps.append(f"recording eager ops failed ({one_line(failure)})")  # type: ignore[arg-type]

    def with_real_batches(self, executions: list[Execution]) -> list[Execution]:
        """The last execution of an epoch of unknown length may have had fewer batches than it asked for."""
        return [
            e._replace(batches=min(e.batches, self._fetched.get(e.number, e.batches)))
            for e in executions
        ]

    def _plan(self, number: int, log: StepLog) -> Iterator[tuple[StepLog, int | None]]:
        """A graph that fetches its own batches stands for one program for each, with its size."""
        fetching = [
            (run, op)
            for run in log.work
            if isinstance(run, GraphRun)
            for graph in graphs_in(run.graph)
            for op in _fetches(graph)
        ]
        if not fetching:
            yield log, None
            return
        run, fetch = fetching[0]
        span = next((step for step in reversed(self._trace.steps) if step.number == number), None)
        fetched = [
            n
            for at, n in sorted(self._trace.fetches)
            if span and span.start <= at <= span.end and n
        ]
        step_graph = _step_graph(run.graph)
        # Each replica fetches its own part of a batch.
        replicas = _replicas(call.scope for call in graph_calls.get(step_graph, ()))
        if not fetched or len(fetched) % replicas:
            yield log, None
            return
        sizes = [
            sum(fetched[i : i + replicas]) / replicas for i in range(0, len(fetched), replicas)
        ]
        self._fetched[number] = len(sizes)
        for size in sizes:
            inputs = run.inputs if step_graph is run.graph else []
            yield StepLog([GraphRun(run.scope, step_graph, inputs, [])]), _batch_size(fetch, size)

    def _program(self, log: StepLog, batch_size: int | None) -> Program:
        key = (
            batch_size,
            *(
                (item[0], item[1], *(spec[:2] for spec in (*item.inputs, *item.outputs)))
                for item in log.work
            ),
            *(call.scope for call in log.calls),
        )
        if key not in self._made:
            builder = ProgramBuilder()
            for item in log.work:
                if isinstance(item, EagerOp):
                    builder.program.nodes.append(self._eager_node(item))
                else:
                    self._add_graph(builder, item, batch_size)
            builder.program.calls += [
                LayerCall(owner, _tensors(call.inputs), _tensors(call.outputs), 1, call.source)
                for call in log.calls
                if (owner := self._resolve(call.scope)) and owner.layers
            ]
            builder.program.results |= log.gradients
            builder.program.replicas = _replicas(
                node.name for node in builder.program.nodes if node.owner and node.owner.layers
            )
            see_through_lowerings(builder.program)
            self._made[key] = builder.program
        return self._made[key]

    def _eager_node(self, op: EagerOp) -> Node:
        owner = self._resolve(op.scope)
        attrs = formula_attrs(
            op.type, lambda: dict(zip(op.attrs[::2], op.attrs[1::2], strict=True))
        )
        # Python may read any forward result; a gradient is needed only if the tape returns it.
        effect = not (owner and owner.gradient)
        inputs, outputs = _tensors(op.inputs), _tensors(op.outputs)
        return Node(
            name=join(op.scope, op.type),
            type=op.type,
            owner=owner,
            inputs=inputs,
            outputs=outputs,
            attrs=attrs,
            runs=1,
            effect=effect,
            prunable=False,
        )

    def _add_graph(self, builder: ProgramBuilder, run: GraphRun, batch_size: int | None) -> None:
        walker = GraphWalker(builder, self._resolve, self._trace.branch_runs, batch_size)
        inputs = [Value(*tensor) for tensor in _tensors(run.inputs)]
        first = len(builder.program.nodes)
        outputs = walker.walk(run.graph, inputs, run.scope, self._graph_runs[run.graph])
        self.jit_compiled |= run.graph in xla_graphs or _step_graph(run.graph) in xla_graphs
        owner = self._resolve(run.scope)
        if owner and owner.gradient and len(outputs) == len(run.outputs):
            # The tape asks a graph for all its gradients, and keeps those that it needs.
            for node in builder.program.nodes[first:]:
                node.prunable = False
        else:
            builder.program.results.update(value.id for value in outputs)
        for value, (_, _, number) in zip(outputs, run.outputs, strict=False):
            builder.link(value.id, number)


def _replicas(scopes: Iterable[str]) -> int:
    """A strategy puts each replica after the first under a scope of its own."""
    return 1 + len({match[1] for match in map(_REPLICA.search, scopes) if match})


def _tensors(specs: list[Spec]) -> tuple[Tensor, ...]:
    return tuple(Tensor(shape, _dtype_name(dtype), number) for shape, dtype, number in specs)


@cache
def _dtype_name(number: int) -> str:
    return tf.as_dtype(number).name if number else "int32"


def _fetches(graph: Any) -> list[Any]:
    if not any(tensor.dtype == tf.resource for tensor in graph.inputs):
        return []
    return [op for op in graph.get_operations() if op.type in FETCHES]


def _step_graph(graph: Any) -> Any:
    """The function that does one batch's work, where `graph` only loops over it."""
    if graph in graph_calls:
        return graph
    inner = (g for g in graphs_in(graph) if g in graph_calls)
    return min(
        inner, key=lambda g: min(call.scope.count("/") for call in graph_calls[g]), default=graph
    )


def _batch_size(fetch: Any, element_bytes: float) -> int | None:
    """The tracer gives a batch's bytes. If only its size is open, they tell that."""
    fixed, per_sample = 0, 0
    for shape, dtype in zip(
        fetch.get_attr("output_shapes"), fetch.get_attr("output_types"), strict=True
    ):
        shape = tf.TensorShape(shape)
        if not dtype.is_numpy_compatible or dtype == tf.string or not shape[1:].is_fully_defined():
            return None
        if shape.is_fully_defined():
            fixed += shape.num_elements() * dtype.size
        else:
            per_sample += shape[1:].num_elements() * dtype.size
    size, rest = divmod(element_bytes - fixed, per_sample) if per_sample else (0, 1)
    return None if rest else int(size)
