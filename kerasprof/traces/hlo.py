"""XLA's compiled programs, and whose work each instruction in them is.

The compiler drops the names of many instructions. In order, an instruction belongs to:

1. the owner of the product inside it, or else the owner with the most arithmetic inside it;
2. for a nameless product that leads to a weight's update: that layer's backward pass;
3. for a change of layout that the compiler added for one layer's products: that layer;
4. for other nameless work: the nearest user with an owner, the nearest operand, or its loop.

Rules 2 to 4 are reported as inferred. Named work that shows no owner stays unattributed.
"""

import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kerasprof.traces.marks import Owner, Resolver
from kerasprof.traces.protos import message_class, text

CONTAINERS = frozenset({"while", "conditional", "call"})
COLLECTIVES = ("all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-")

_PRODUCTS = frozenset({"convolution", "dot", "ragged-dot"})
_PRODUCT_LIBRARIES = ("conv", "gemm", "matmul", "fmha")
_PLUMBING = frozenset({"parameter", "tuple", "get-tuple-element", "constant", "bitcast"})
_MOVERS = _PLUMBING | {"copy", "transpose", "reshape", "broadcast", "convert", "reverse", "iota"}
# Rough cost per element, only to tell which part of a fusion is its main work.
_COSTS = {
    **dict.fromkeys(_MOVERS, 0.05),
    **dict.fromkeys(_PLUMBING, 0.0),
    **dict.fromkeys(("divide", "sqrt", "rsqrt"), 3.0),
    **dict.fromkeys(("exponential", "log", "tanh", "sine", "cosine", "power", "erf", "tan"), 10.0),
    **dict.fromkeys(("logistic", "exponential-minus-one", "log-plus-one", "atan2"), 10.0),
}
_LAYOUT_COST = 5.0
"""Per element, of a copy into another order. It reads or writes with a stride, which is slow."""
_SEARCH_LIMIT = 2000


@dataclass(slots=True, eq=False)
class _Instruction:
    """What is needed of one HLO instruction to find its owner."""

    name: str
    opcode: str
    scope: str
    size: int
    index: int
    """Which parameter it is, or which element of a tuple it takes."""
    is_product: bool
    computation: "_Computation"
    operands: list["_Instruction"] = field(default_factory=list)
    users: list["_Instruction"] = field(default_factory=list)
    called: list["_Computation"] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class _Computation:
    """One function of an HLO module, such as a fusion's or a loop's body."""

    instructions: list[_Instruction] = field(default_factory=list)
    parameters: dict[int, _Instruction] = field(default_factory=dict)
    root: _Instruction | None = None
    caller: _Instruction | None = None


class HloOp(NamedTuple):
    """An instruction that runs as a kernel, and whose work it is."""

    opcode: str
    """Of its main work: a fusion around a convolution is a `convolution`."""
    scope: str
    owner: Owner | None
    inferred: bool = False
    fused: tuple[Owner, ...] = ()
    shared_update: bool = False


_Place = tuple[_Instruction, tuple[int, ...]]
"""An instruction, and the path to a value inside the tuple that it gives."""


class HloModule:
    """One compiled XLA program. It finds an owner for each instruction, named or not."""

    def __init__(self, serialized: bytes, resolve: Resolver) -> None:
        module = message_class("Hlo").FromString(serialized).module
        self.name = text(module.name)
        self._resolve = resolve
        self._by_name: dict[str, _Instruction] = {}
        self._owners: dict[str, Owner | None] = {}
        self._ops: dict[_Instruction, HloOp] = {}
        computations = {proto.id: _Computation() for proto in module.computations}
        for proto in module.computations:
            self._read(proto, computations)
        self.has_products = any(instruction.is_product for instruction in self._by_name.values())
        self._homes = Counter(
            scope for c in computations.values() for scope in {i.scope for i in c.instructions}
        )

    def _read(self, proto: Any, computations: dict[int, _Computation]) -> None:
        computation = computations[proto.id]
        # The upper half of an id, where there is one, is the computation's.
        local: dict[int, _Instruction] = {}
        for raw in proto.instructions:
            opcode, shape = text(raw.opcode), raw.shape.dimensions
            target = text(raw.custom_call_target).lower()
            instruction = _Instruction(
                name=text(raw.name),
                opcode=opcode,
                scope=text(raw.metadata.op_name),
                size=math.prod(shape),
                index=raw.parameter_number or raw.tuple_index,
                is_product=opcode in _PRODUCTS or any(k in target for k in _PRODUCT_LIBRARIES),
                computation=computation,
            )
            local[raw.id & 0xFFFFFFFF] = self._by_name[instruction.name] = instruction
            computation.instructions.append(instruction)
            if opcode == "parameter":
                computation.parameters[instruction.index] = instruction
            for number in raw.operand_ids:
                if (operand := local.get(number & 0xFFFFFFFF)) not in (None, instruction):
                    assert operand is not None
                    instruction.operands.append(operand)
                    operand.users.append(instruction)
            for number in raw.called_ids:
                # Only what was read already, so a damaged file can't make a cycle.
                if number in computations and computations[number].root is not None:
                    instruction.called.append(computations[number])
                    computations[number].caller = instruction
        computation.root = local.get(proto.root_id & 0xFFFFFFFF)

    def op(self, name: str) -> HloOp | None:
        instruction = self._by_name.get(name)
        return None if instruction is None else self._op(instruction)

    def branch_of(self, name: str) -> tuple[str, int] | None:
        """The scope of the loop or conditional right around an instruction, and which branch."""
        instruction = self._by_name.get(name)
        if instruction is None:
            return None
        computation = instruction.computation
        while computation.caller and computation.caller.opcode == "call":
            computation = computation.caller.computation
        caller = computation.caller
        if caller is None or caller.opcode not in CONTAINERS:
            return None
        return caller.scope, caller.called.index(computation)

    def _owner(self, instruction: _Instruction) -> Owner | None:
        scope = instruction.scope
        if scope not in self._owners:
            self._owners[scope] = self._resolve(scope) if scope else None
        return self._owners[scope]

    def _op(self, instruction: _Instruction) -> HloOp:
        if instruction not in self._ops:
            self._ops[instruction] = self._describe(instruction)
        return self._ops[instruction]

    def _describe(self, instruction: _Instruction) -> HloOp:
        inside = list(_inside(instruction))
        work = self._work_by_owner(instruction, inside)
        products = [i for i in inside if i.is_product]
        main: _Instruction = instruction
        owner, inferred = None, False
        if products:
            main = max(products, key=lambda i: (self._owner(i) is not None, i.size))
            owner = self._owner(main)
            if owner is None and not main.scope:
                owner, inferred = self._weight_gradient(main), True
            if owner is None:
                owner, inferred = self._owner(instruction), False
        elif work:
            owner = max(work, key=lambda candidate: work[candidate][0])
            main = work[owner][1]
        else:
            owner = self._owner(instruction)
        user = None if products else self._layout_user(instruction, work)
        if user and (owner is None or user.layers != owner.layers):
            return HloOp(instruction.opcode, "", user, inferred=True, fused=tuple(work))
        if owner is None and all(not i.scope or i.opcode in _MOVERS for i in inside):
            owner, inferred = self._neighbour(instruction), True
        updated = {o.layers for o in work if o.part == "optimizer" and o.layers}
        shared = owner is not None and owner.part == "optimizer" and self._updates_many(instruction)
        return HloOp(
            opcode=main.opcode if products else instruction.opcode,
            scope=main.scope or instruction.scope,
            owner=owner,
            inferred=inferred and owner is not None,
            fused=tuple(work),
            shared_update=shared and len(updated) > 1,
        )

    def _work_by_owner(
        self, kernel: _Instruction, inside: list[_Instruction]
    ) -> dict[Owner, tuple[float, _Instruction]]:
        """Each owner's arithmetic inside a kernel, and its costliest instruction."""
        totals: dict[Owner, float] = {}
        costliest: dict[Owner, tuple[float, _Instruction]] = {}
        root = self._owner(kernel)
        in_backward = root is not None and (root.gradient or root.part == "optimizer")
        for instruction in inside:
            owner = self._owner(instruction)
            if owner is None or instruction.opcode in _PLUMBING:
                continue
            if in_backward and owner.part == "forward" and self._homes[instruction.scope] > 2:
                # XLA repeats cheap forward work inside the gradients that need it.
                owner = owner._replace(part="backward", gradient=True)
            size = max([instruction.size, *(operand.size for operand in instruction.operands)])
            cost = size * _COSTS.get(instruction.opcode, 1.0)
            totals[owner] = totals.get(owner, 0.0) + cost
            if cost >= costliest.get(owner, (0.0,))[0]:
                costliest[owner] = cost, instruction
        return {owner: (total, costliest[owner][1]) for owner, total in totals.items()}

    def _updates_many(self, kernel: _Instruction) -> bool:
        """Whether a kernel's results belong to the updates of more than one layer."""
        root = kernel.called[0].root if kernel.opcode == "fusion" and kernel.called else None
        if root is None or root.opcode != "tuple":
            return False
        owners = (self._owner(result) for result in root.operands)
        return len({o.layers for o in owners if o and o.part == "optimizer" and o.layers}) > 1

    def _weight_gradient(self, product: _Instruction) -> Owner | None:
        def stays_whole(instruction: _Instruction) -> bool:
            # A norm for clipping leads to every update; the gradient itself leads only to its own.
            owner = self._owner(instruction)
            shrinks = instruction.size == 1 and instruction.opcode not in _PLUMBING | CONTAINERS
            elsewhere = owner is not None and owner.part in ("forward", "loss", "metrics")
            return not (
                instruction.is_product or elsewhere or (shrinks and instruction.opcode == "reduce")
            )

        for instruction in _downstream(product, stays_whole):
            owner = self._owner(instruction)
            if owner is not None and owner.part == "optimizer" and owner.layers:
                return Owner("backward", owner.layers, gradient=True)
        return None

    def _layout_user(
        self, kernel: _Instruction, work: dict[Owner, tuple[float, _Instruction]]
    ) -> Owner | None:
        """The layer for whose products alone a kernel reorders a tensor, if that is its main work.

        XLA names such a copy after the op that made the tensor, and fuses that op into it.
        """
        last = kernel.called[0].root if kernel.opcode == "fusion" and kernel.called else kernel
        reorders = False
        while last is not None and last.opcode in _MOVERS and last.operands:
            if "transpose" in last.scope.rpartition("/")[2].lower():
                return None  # The model asked for this one.
            reorders |= last.opcode == "transpose"
            last = last.operands[0] if last is not kernel else None
        if not reorders or sum(cost for cost, _ in work.values()) > _LAYOUT_COST * kernel.size:
            return None
        owners = []
        for user in _downstream(kernel, lambda i: i.opcode in _MOVERS):
            if user.opcode not in _MOVERS:
                if not (user.is_product and (owner := self._evident(user))):
                    return None
                owners.append(owner)
        return owners[0] if len({owner.layers for owner in owners}) == 1 else None

    def _evident(self, instruction: _Instruction) -> Owner | None:
        if instruction.opcode in _PLUMBING:
            return None
        if instruction.is_product and not instruction.scope:
            return self._weight_gradient(instruction)
        return self._owner(instruction)

    def _neighbour(self, start: _Instruction) -> Owner | None:
        # Inside a loop or a branch, the work is that of whoever runs it.
        caller = start.computation.caller
        while caller is not None:
            if (owner := self._owner(caller)) and owner.layers:
                return owner
            caller = caller.computation.caller
        for user in _downstream(start, lambda _: True):
            if owner := self._evident(user):
                return owner
        queue, seen = deque(start.operands), {start}
        while queue and len(seen) < _SEARCH_LIMIT:
            operand = queue.popleft()
            if owner := self._evident(operand):
                return owner
            queue.extend(o for o in operand.operands if o not in seen)
            seen.update(operand.operands)
        return None


def _inside(instruction: _Instruction) -> Iterator[_Instruction]:
    """The instructions that a kernel is made of."""
    pending = [instruction]
    while pending:
        current = pending.pop()
        if current.opcode == "fusion" and current.called:
            pending.extend(current.called[0].instructions)
        else:
            yield current


def _downstream(start: _Instruction, passes: Any) -> Iterator[_Instruction]:
    """What a value flows into, nearest first, through tuples, fusions, loops and branches."""
    queue: deque[_Place] = deque([(start, ())])
    seen = set(queue)
    while queue and len(seen) < _SEARCH_LIMIT:
        for place in _next_places(*queue.popleft()):
            if place in seen:
                continue
            seen.add(place)
            if place[0].opcode in _PLUMBING or place[0].opcode == "fusion":
                queue.appendleft(place)
                continue
            yield place[0]
            if passes(place[0]):
                queue.append(place)


def _next_places(instruction: _Instruction, path: tuple[int, ...]) -> Iterator[_Place]:
    computation = instruction.computation
    if instruction is computation.root and computation.caller:
        yield computation.caller, path
    for user in instruction.users:
        for position in (i for i, operand in enumerate(user.operands) if operand is instruction):
            if user.opcode == "tuple":
                yield user, (position, *path)
            elif user.opcode == "get-tuple-element":
                if not path or path[0] == user.index:
                    yield user, path[1:]
            elif user.called and (user.opcode == "fusion" or user.opcode in CONTAINERS):
                branch, number = (
                    (position - 1, 0) if user.opcode == "conditional" else (0, position)
                )
                if 0 <= branch < len(user.called) and number in user.called[branch].parameters:
                    yield user.called[branch].parameters[number], path
            else:
                yield user, ()
