"""The inner loops of every product: packing one factor into panels, and the register tile.

A panel holds a few vectors' worth of columns of the factor `b`, one short row for each step of the
sum. A tile keeps the sums for a few rows of the output and one panel in registers. The factor `a`
is read where it lies, through tables of offsets, so transposes and image patches cost no copy.

Each output is one chain of multiply-adds in the order of the depth, whichever tile it falls in.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from nbtfdbg.kernels import target
from nbtfdbg.kernels.argument_kinds import LIKE_FIRST_ARGUMENT
from nbtfdbg.kernels.buffers import CACHE_LINE
from nbtfdbg.kernels.compiler import intrinsic
from nbtfdbg.kernels.machine_code import WORD
from nbtfdbg.kernels.simd import Simd

# Each row of a tile needs a general register for its pointer, which limits the height. Four rows
# are just enough to hide a multiply-add's latency, and with six they add up to any even number.
TALL, SHORT = 6, 4

# A panel this deep stays in the first-level cache while the rows of `a` stream past it.
MAX_DEPTH = 160

# How much of a row of `b` is packed at once: several cache lines, or reading it would be slow.
STRIP_BYTES = 256


class Tile(NamedTuple):
    """The width of a register tile: `vectors` of `vector_bytes` each."""

    vector_bytes: int
    vectors: int

    @property
    def panel_bytes(self) -> int:
        """The length of a panel's row."""
        return self.vector_bytes * self.vectors


# The sums take three quarters of the registers, and the factors the rest.
NATIVE_TILE = Tile(target.VECTOR_BYTES, target.VECTOR_REGISTERS * 3 // 4 // TALL)


@intrinsic(returns=LIKE_FIRST_ARGUMENT)
def reserve_panels(builder: ir.IRBuilder, like: ir.Value) -> ir.Value:
    """Room on this thread's stack for the panels of one strip."""
    with builder.goto_entry_block():
        room = builder.alloca(ir.IntType(8), MAX_DEPTH * STRIP_BYTES)
    room.align = CACHE_LINE
    return builder.bitcast(room, like.type)


class _Panels(Simd):
    """Emits code for the panels of one strip, which is `columns` wide and `depth` deep."""

    def __init__(
        self, builder: ir.IRBuilder, tile: Tile, start: ir.Value, depth: ir.Value, columns: ir.Value
    ) -> None:
        super().__init__(builder, start, tile.vector_bytes)
        self.start, self.depth, self.columns = start, depth, columns
        self.vectors = tile.vectors
        self.width = self.lanes * tile.vectors

    def place(self, step: ir.Value, column: ir.Value) -> ir.Value:
        """Where an element of the strip is kept."""
        within = self.builder.and_(column, WORD(self.width - 1))
        panel = self.at(self.start, self.builder.sub(column, within), self.depth)
        return self.at(self.at(panel, step, self.width), within)


class _Packer(_Panels):
    """Fills the panels from `b[offsets[step] + column * stride]`."""

    def pack(self, b: ir.Value, offsets: ir.Value, stride: ir.Value) -> None:
        with self.builder.if_else(self.equal(stride, 1)) as (adjacent, apart):
            with adjacent:
                self._copy_rows(b, offsets)
            with apart, self.loop(0, self.columns, self.lanes) as column:
                self._gather_columns(b, offsets, stride, column)

    def _copy_rows(self, b: ir.Value, offsets: ir.Value) -> None:
        builder = self.builder
        whole = builder.and_(self.columns, WORD(-self.width))
        with builder.if_then(self.less(0, whole)), self.loop(0, self.depth) as step:
            row = self.at(b, self.read(offsets, step))
            with self.loop(0, whole, self.width) as column:
                source, place = self.at(row, column), self.place(step, column)
                for lane in range(0, self.width, self.lanes):
                    self.store(self.load(self.at(source, lane)), self.at(place, lane))
        with self.loop(whole, self.columns, self.lanes) as column:
            mask = self.mask(builder.sub(self.columns, column))
            with self.loop(0, self.depth) as step:
                source = self.at(self.at(b, column), self.read(offsets, step))
                self.store(self.load(source, mask), self.place(step, column))

    def _gather_columns(
        self, b: ir.Value, offsets: ir.Value, stride: ir.Value, column: ir.Value
    ) -> None:
        builder = self.builder
        # Lanes past the edge repeat the last column. Their sums are never stored.
        last = builder.sub(self.columns, WORD(1))
        sources = [
            self.at(b, self.smaller(builder.add(column, WORD(lane)), last), stride)
            for lane in range(self.lanes)
        ]
        with self.loop(0, self.depth, self.lanes) as first:
            stop = self.smaller(builder.add(first, WORD(self.lanes)), self.depth)
            with builder.if_else(self._are_adjacent(offsets, first, stop)) as (square, scattered):
                with square:
                    offset, place = self.read(offsets, first), self.place(first, column)
                    loaded = [self.load(self.at(source, offset)) for source in sources]
                    for step, row in enumerate(self.transpose(loaded)):
                        self.store(row, self.at(place, step * self.width))
                with scattered, self.loop(first, stop) as step:
                    offset, place = self.read(offsets, step), self.place(step, column)
                    for lane, source in enumerate(sources):
                        builder.store(self.read(source, offset), self.at(place, lane))

    def _are_adjacent(self, offsets: ir.Value, first: ir.Value, stop: ir.Value) -> ir.Value:
        """Whether the offsets from `first` to `stop` are those of one whole vector."""
        builder = self.builder
        answer = self.variable(ir.IntType(1)(False))
        with builder.if_then(self.equal(builder.sub(stop, first), self.lanes)):
            ramp = self.lane_numbers(WORD)
            found = builder.bitcast(self.at(offsets, first), ramp.type.as_pointer())
            wanted = builder.add(self.splat(self.read(offsets, first)), ramp)
            agree = builder.icmp_signed("==", builder.load(found, align=8), wanted)
            bits = builder.bitcast(agree, ir.IntType(self.lanes))
            builder.store(builder.icmp_signed("==", bits, bits.type(-1)), answer)
        return builder.load(answer)


class _Operands(NamedTuple):
    """What the panels are multiplied with, and where the sums go."""

    a: ir.Value
    a_rows: ir.Value
    a_steps: ir.Value
    out: ir.Value
    out_rows: ir.Value
    rows: ir.Value
    accumulate: ir.Value


class _Multiplier(_Panels):
    """Runs tiles down each panel in turn."""

    def multiply(self, operands: _Operands, per_column: bool) -> None:
        builder = self.builder
        self._operands, self._per_column = operands, per_column
        with self.loop(0, self.columns, self.width) as column:
            left = self.smaller(builder.sub(self.columns, column), self.width)
            for vectors in range(1, self.vectors + 1):
                in_last = builder.sub(left, WORD((vectors - 1) * self.lanes))
                fits = builder.and_(self.less(0, in_last), self.less(in_last, self.lanes + 1))
                with builder.if_then(fits):
                    for first, height in self._tiles():
                        self._tile(first, height, column, vectors, in_last)

    def _tiles(self) -> Iterator[tuple[ir.Value, int]]:
        """Covers the rows with tall tiles, then with at most two short ones."""
        builder, rows = self.builder, self._operands.rows
        # What remains is from 3 to 8 rows, and one more tall tile suits only 5 or 6 of them.
        tall = builder.sdiv(builder.sub(rows, WORD(3)), WORD(TALL))
        remaining = builder.sub(rows, builder.mul(tall, WORD(TALL)))
        suits = builder.and_(self.less(SHORT, remaining), self.less(remaining, TALL + 1))
        boundary = builder.mul(builder.add(tall, builder.zext(suits, WORD)), WORD(TALL))
        with self.loop(0, boundary, TALL) as first:
            yield first, TALL
        with self.loop(boundary, rows, SHORT) as first:
            yield first, SHORT

    def _tile(
        self, first: ir.Value, height: int, column: ir.Value, vectors: int, in_last: ir.Value
    ) -> None:
        builder, operands = self.builder, self._operands
        # Rows past the edge repeat the last one, and so store what it stores.
        last = builder.sub(operands.rows, WORD(1))
        rows = [self.smaller(builder.add(first, WORD(row)), last) for row in range(height)]
        a = self.at(operands.a, column) if self._per_column else operands.a
        sources = [self.at(a, self.read(operands.a_rows, row)) for row in rows]
        out = self.at(operands.out, column)
        for row in rows:
            start = self.at(out, self.read(operands.out_rows, row))
            for lane in range(0, vectors * self.lanes, CACHE_LINE // self.itemsize):
                self.prefetch_for_writing(self.at(start, lane))

        sums = [[self.variable(self.zeros) for _ in range(vectors)] for _ in rows]
        for mask in self.masks(in_last) if self._per_column else [None]:
            self._sum(sources, column, sums, [None] * (vectors - 1) + [mask])

        starts = [self.at(out, self.read(operands.out_rows, row)) for row in rows]
        for mask in self.masks(in_last):
            self._write(starts, sums, [None] * (vectors - 1) + [mask])

    def _sum(
        self,
        sources: Sequence[ir.Value],
        column: ir.Value,
        sums: Sequence[Sequence[ir.Value]],
        masks: Sequence[ir.Value | None],
    ) -> None:
        builder = self.builder
        with self.loop(0, self.depth) as step:
            offset = self.read(self._operands.a_steps, step)
            rights = self._load_row(self.place(step, column), [None] * len(masks))
            for source, row in zip(sources, sums):
                if self._per_column:
                    lefts = self._load_row(self.at(source, offset), masks)
                else:
                    lefts = [self.splat(self.read(source, offset))] * len(masks)
                for left, right, total in zip(lefts, rights, row):
                    builder.store(self.multiply_add(left, right, builder.load(total)), total)

    def _write(
        self,
        starts: Sequence[ir.Value],
        sums: Sequence[Sequence[ir.Value]],
        masks: Sequence[ir.Value | None],
    ) -> None:
        builder = self.builder
        # All loads come before the first store, because a repeated row must not be added twice.
        with builder.if_then(self._operands.accumulate):
            for start, row in zip(starts, sums):
                for earlier, total in zip(self._load_row(start, masks), row):
                    builder.store(self.add(earlier, builder.load(total)), total)
        for start, row in zip(starts, sums):
            for index, (total, mask) in enumerate(zip(row, masks)):
                self.store(builder.load(total), self.at(start, index * self.lanes), mask)

    def _load_row(self, start: ir.Value, masks: Sequence[ir.Value | None]) -> list[ir.Value]:
        return [self.load(self.at(start, i * self.lanes), mask) for i, mask in enumerate(masks)]


def packer(tile: Tile) -> Callable[..., Any]:
    """The intrinsic `pack(panels, depth, columns, b, offsets, stride)`."""

    @intrinsic()
    def pack(builder: ir.IRBuilder, *values: ir.Value) -> None:
        _Packer(builder, tile, *values[:3]).pack(*values[3:])

    return pack


def multiplier(tile: Tile, per_column: bool) -> Callable[..., Any]:
    """The intrinsic `multiply(panels, depth, columns, *operands)`, with the fields of `_Operands`.

    It sets, or with `accumulate` adds to, `out[out_rows[row] + column]` the sum over the steps of
    `a[a_rows[row] + a_steps[step]]` times the panels' element. With `per_column`, `a` is also
    indexed by the column.
    """

    @intrinsic()
    def multiply(builder: ir.IRBuilder, *values: ir.Value) -> None:
        _Multiplier(builder, tile, *values[:3]).multiply(_Operands(*values[3:]), per_column)

    return multiply
