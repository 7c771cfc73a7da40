"""Writes LLVM IR for loops over vectors, which is what the hand-vectorised kernels are made of."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from llvmlite import ir

from nbtfdbg.kernels.machine_code import WORD

LANE_INDEX = ir.IntType(32)
_FLOAT_BYTES = {ir.FloatType(): 4, ir.DoubleType(): 8}

Index: TypeAlias = ir.Value | int


def word(value: Index) -> ir.Value:
    """An index as an LLVM value."""
    return WORD(value) if isinstance(value, int) else value


class Simd:
    """Emits code for vectors of `vector_bytes` that hold the type which `pointer` points at."""

    def __init__(self, builder: ir.IRBuilder, pointer: ir.Value, vector_bytes: int) -> None:
        self.builder = builder
        self.element = pointer.type.pointee
        self.is_float = self.element in _FLOAT_BYTES
        self.itemsize = _FLOAT_BYTES[self.element] if self.is_float else self.element.width // 8
        self.lanes = vector_bytes // self.itemsize
        self.vector = ir.VectorType(self.element, self.lanes)
        self.zeros = self.vector(None)
        self._suffix = f"v{self.lanes}{self.element.intrinsic_name}"

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Calls one of LLVM's intrinsic functions."""
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        module = self.builder.module
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self.builder.call(function, arguments)

    def variable(self, initial: ir.Value) -> ir.Value:
        """A place to load from and store to, which LLVM turns into a register."""
        with self.builder.goto_entry_block():
            place = self.builder.alloca(initial.type)
        self.builder.store(initial, place)
        return place

    @contextmanager
    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[ir.Value]:
        """Repeats the block's code as `for index in range(start, stop, step)` would."""
        builder = self.builder
        before = builder.block
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        index = builder.phi(WORD)
        index.add_incoming(word(start), before)
        builder.cbranch(self.less(index, stop), body, after)
        builder.position_at_end(body)
        yield index
        index.add_incoming(builder.add(index, word(step), flags=["nsw"]), builder.block)
        builder.branch(test)
        builder.position_at_end(after)

    def less(self, left: Index, right: Index) -> ir.Value:
        """Whether `left < right`."""
        return self.builder.icmp_signed("<", word(left), word(right))

    def equal(self, left: Index, right: Index) -> ir.Value:
        """Whether `left == right`."""
        return self.builder.icmp_signed("==", word(left), word(right))

    def smaller(self, left: Index, right: Index) -> ir.Value:
        """The smaller of two indices."""
        return self.call("llvm.smin.i64", WORD, word(left), word(right))

    def at(self, pointer: ir.Value, index: Index, stride: Index | None = None) -> ir.Value:
        """The address of `pointer[index]`, or of `pointer[index * stride]`."""
        offset = word(index) if stride is None else self.builder.mul(word(index), word(stride))
        return self.builder.gep(pointer, [offset])

    def read(self, pointer: ir.Value, index: Index) -> ir.Value:
        """The scalar `pointer[index]`."""
        return self.builder.load(self.at(pointer, index), align=1)

    def splat(self, scalar: ir.Value) -> ir.Value:
        """A vector with `scalar`, which may be of any type, in every lane."""
        empty = ir.VectorType(scalar.type, self.lanes)(ir.Undefined)
        first = self.builder.insert_element(empty, scalar, LANE_INDEX(0))
        return self.shuffle(first, empty, [0] * self.lanes)

    def shuffle(self, left: ir.Value, right: ir.Value, lanes: Sequence[int]) -> ir.Value:
        """The given lanes of two vectors laid end to end."""
        return self.builder.shuffle_vector(
            left, right, ir.VectorType(LANE_INDEX, len(lanes))(lanes)
        )

    def lane_numbers(self, integer: ir.Type) -> ir.Value:
        """The vector 0, 1, 2 and so on."""
        return ir.VectorType(integer, self.lanes)(list(range(self.lanes)))

    def mask(self, count: ir.Value) -> ir.Value:
        """True in the first `count` lanes. The count may lie outside the vector."""
        bound = self.splat(self.builder.trunc(self.smaller(count, self.lanes), LANE_INDEX))
        return self.builder.icmp_signed("<", self.lane_numbers(LANE_INDEX), bound)

    def load(self, pointer: ir.Value, mask: ir.Value | None = None) -> ir.Value:
        """The vector at `pointer`. Lanes outside `mask` are zero, and their memory is not read."""
        place = self.builder.bitcast(pointer, self.vector.as_pointer())
        if mask is None:
            return self.builder.load(place, align=1)
        name = f"llvm.masked.load.{self._suffix}.p0"
        return self.call(name, self.vector, place, LANE_INDEX(1), mask, self.zeros)

    def store(self, value: ir.Value, pointer: ir.Value, mask: ir.Value | None = None) -> None:
        """Writes a vector, or only the lanes in `mask`, which is slow on some processors."""
        place = self.builder.bitcast(pointer, self.vector.as_pointer())
        if mask is None:
            self.builder.store(value, place, align=1)
        else:
            name = f"llvm.masked.store.{self._suffix}.p0"
            self.call(name, ir.VoidType(), value, place, LANE_INDEX(1), mask)

    def masks(self, count: ir.Value) -> Iterator[ir.Value | None]:
        """Has the loop's body emitted twice, for a whole vector and for a part of one.

        Which of the two runs depends on whether `count` fills the vector.
        """
        with self.builder.if_else(self.less(count, self.lanes)) as (partial, whole):
            with partial:
                yield self.mask(count)
            with whole:
                yield None

    def prefetch_for_writing(self, pointer: ir.Value) -> None:
        """Starts fetching the cache line at `pointer`, which need not be valid."""
        write, keep_close, data = LANE_INDEX(1), LANE_INDEX(3), LANE_INDEX(1)
        self.call("llvm.prefetch.p0", ir.VoidType(), pointer, write, keep_close, data)

    def add(self, left: ir.Value, right: ir.Value) -> ir.Value:
        """`left + right`."""
        return self.builder.fadd(left, right) if self.is_float else self.builder.add(left, right)

    def multiply_add(self, left: ir.Value, right: ir.Value, addend: ir.Value) -> ir.Value:
        """`left * right + addend`, rounded once where the processor can."""
        if self.is_float:
            return self.call(f"llvm.fmuladd.{self._suffix}", self.vector, left, right, addend)
        return self.builder.add(self.builder.mul(left, right), addend)

    def transpose(self, rows: Sequence[ir.Value]) -> list[ir.Value]:
        """Transposes a square of vectors by swapping ever smaller blocks across its diagonal."""
        rows, lanes = list(rows), range(self.lanes)
        size = self.lanes // 2
        while size:
            low = [self.lanes + lane - size if lane & size else lane for lane in lanes]
            high = [lane + size for lane in low]
            for upper in lanes:
                if not upper & size:
                    pair = rows[upper], rows[upper + size]
                    rows[upper] = self.shuffle(*pair, low)
                    rows[upper + size] = self.shuffle(*pair, high)
            size //= 2
        return rows
