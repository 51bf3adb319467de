"""What a copy kernel reads at run time, so that one kernel serves every shape."""

from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Digit(NamedTuple, Generic[T]):
    """One digit of a block's number, and how far each of its steps moves the block."""

    extent: T
    column: T
    row: T
    item: T
    source: T
    target: T


class Parameters(NamedTuple, Generic[T]):
    """Integers when a kernel is launched, and their generated values within it.

    The work is cut into blocks of `batch_block` matrices of `row_block` by `column_block`.
    Distances count bits, except in tables, which count the unit of the kernel's positions.

    Rows and columns may each stand for several loops. Their tables hold one period of the
    offsets, and a block more: row `i` lies `i // period * period_stride + table[i % period]`
    into the source, and a column likewise into the target.
    """

    blocks: T
    digit_count: T
    digits: T
    """A table of the `Digit`s of a block's number, fastest first."""
    claim: T
    """How many blocks a thread takes at a time."""
    lookahead: T
    """How many blocks ahead to prefetch."""
    source_offset: T
    target_offset: T

    columns: T
    column_block: T
    column_step: T
    """The distance between columns in the source."""
    column_period: T
    column_period_stride: T
    column_table: T

    rows: T
    row_block: T
    row_advance: T
    """The rows from one block to the next: fewer than `row_block` if blocks overlap."""
    row_step: T
    """The distance between rows in the target."""
    row_period: T
    row_period_stride: T
    row_table: T

    batch: T
    batch_block: T
    batch_source_stride: T
    batch_target_stride: T

    parts: T
    """A table of where the parts of a row start."""
    element_bytes: T
    pair_stride: T

    column_lead: T
    """1 to start with a narrow block, so that the others start on a line of the source."""
    row_lead: T
    """1 to start with a short block, so that the others start on a line of the target."""
    stream_mask: T
    """A block streams from registers if its position and length have none of these bits."""
    run_phase: T
    """0 if all runs of a block start at the same place in a line."""
    strip: T
    """How many of a block's columns are staged at a time."""
    stage_pitch: T
    stage_table: T
    """Where each column of any other block goes in the stage: multiples of `stage_pitch`."""
    stretch: T
    """How many columns in a row have runs that adjoin."""
    granule: T
    """Where blocks overlap, each stores only whole, aligned granules of this many bits."""

    buffer_offset: T
    """The bytes from the stage to the buffer of the source."""
    buffer_pitch: T
    real_rows: T
    """The rows that are in the source. The buffer takes any others from `zeros`."""
    zeros: T
    row_phase: T
    """0 if all rows start at the same place in a byte."""
    rows_ahead: T
    """How many rows ahead to prefetch while filling the buffer."""
