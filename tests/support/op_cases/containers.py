"""Tensor arrays, stacks and tensor lists."""

import numpy as np
from support.oracle import Case, awkward, normal

FLOATS = {"element_dtype": "float32"}


def rows_and_index(rng):
    """The last two indices are out of range."""
    trials = [(normal, 3, 1), (awkward, 6, 3), (normal, 0, 0), (normal, 3, 4), (normal, 3, -1)]
    return [[make(rng, 4, width), np.int32(index)] for make, width, index in trials]


def rows_and_good_index(rng):
    return rows_and_index(rng)[:3]


def array_read_write(tf, x, i):
    rows = tf.TensorArray(tf.float32, 4, clear_after_read=False).unstack(x)
    out = tf.TensorArray(tf.float32, 2).write(1, rows.read(i) * rows.read(1)).write(0, rows.read(i))
    return out.stack()


def array_growing(tf, x, i):
    array = tf.TensorArray(tf.float32, 0, dynamic_size=True).scatter([3, 0, 2, 1], x)
    array = array.write(4, x[0] * x[1])
    return array.gather(tf.stack([4, i])), array.size()


def array_fixed_size(tf, x, i):
    return tf.TensorArray(tf.float32, 4).write(i, x).read(i)


def array_parts(tf, x, i):
    parts = tf.TensorArray(tf.float32, 3, infer_shape=False, clear_after_read=False)
    parts = parts.split(x, [1, 0, 3])
    return parts.concat(), parts.read(2) * 2


def array_unwritten_zeros(tf, x, i):
    return tf.TensorArray(tf.float32, 4).write(i, x).stack()


def array_unwritten(tf, x, i):
    return tf.TensorArray(tf.float32, 4).read(i)


def array_read_twice(tf, x, i):
    rows = tf.TensorArray(tf.float32, 4).unstack(x)
    return rows.read(1) + rows.read(i)


def array_written_twice(tf, x, i):
    return tf.TensorArray(tf.float32, 4).write(1, x).write(i, x).read(1)


def array_empty(tf, x, i):
    return tf.TensorArray(tf.float32, 0, element_shape=[2]).stack()


def array_empty_and_shapeless(tf, x, i):
    return tf.TensorArray(tf.float32, 0).stack()


def array_closed(tf, x, i):
    array = tf.TensorArray(tf.float32, 4).unstack(x)
    with tf.control_dependencies([array.flow]):
        closed = array.close()
    with tf.control_dependencies([closed]):
        return array.read(i)


def array_of_strings(tf, x, i):
    return tf.TensorArray(tf.string, 3).write(0, "a").scatter([2, 1], ["c", "b"]).stack()


def array_gradient_with_shape(tf, x, i):
    array = tf.TensorArray(tf.float32, 4).unstack(x)
    handle, flow = tf.raw_ops.TensorArrayGradWithShape(
        handle=array.handle, flow_in=array.flow, shape_to_prepend=[2], source="twin"
    )
    return tf.raw_ops.TensorArrayReadV3(handle=handle, index=i, flow_in=flow, dtype=tf.float32)


def stack_ops(tf, x, i):
    raw = tf.raw_ops
    handle = raw.StackV2(max_size=-1, elem_type=tf.float32)
    results = [raw.StackPushV2(handle=handle, elem=x)]
    with tf.control_dependencies(results):
        results.append(raw.StackPushV2(handle=handle, elem=x[0]))
    for _ in range(2):
        with tf.control_dependencies(results):
            results.append(raw.StackPopV2(handle=handle, elem_type=tf.float32))
    with tf.control_dependencies(results):
        closed = raw.StackCloseV2(handle=handle)
    with tf.control_dependencies([closed]):
        return [tf.identity(result) for result in results]


def optionals(tf, x, i):
    raw = tf.raw_ops
    full = raw.OptionalFromValue(components=[x, i])
    values = raw.OptionalGetValue(
        optional=full, output_types=[x.dtype, i.dtype], output_shapes=[x.shape, i.shape]
    )
    return values, [raw.OptionalHasValue(optional=each) for each in (full, raw.OptionalNone())]


def _list_of(tf, x):
    return tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=tf.shape(x)[1:])


def _stack(tf, items):
    return tf.raw_ops.TensorListStack(input_handle=items, element_shape=-1, **FLOATS)


def list_push_pop(tf, x, i):
    raw = tf.raw_ops
    items = raw.EmptyTensorList(element_shape=[-1], max_num_elements=-1, **FLOATS)
    for row in (x[0], x[1] * x[2], x[3]):
        items = raw.TensorListPushBack(input_handle=items, tensor=row)
    shorter, last = raw.TensorListPopBack(input_handle=items, element_shape=-1, **FLOATS)
    other = raw.TensorListPushBack(input_handle=shorter, tensor=last * 2)
    return _stack(tf, items), _stack(tf, other), raw.TensorListLength(input_handle=shorter)


def list_get_set(tf, x, i):
    raw, items = tf.raw_ops, _list_of(tf, x)
    item = raw.TensorListGetItem(input_handle=items, index=i, element_shape=-1, **FLOATS)
    changed = raw.TensorListSetItem(input_handle=items, index=2, item=item * item)
    return _stack(tf, changed), _stack(tf, items), _stack(tf, tf.raw_ops.ZerosLike(x=items))


def list_reserved(tf, x, i):
    raw = tf.raw_ops
    items = raw.TensorListReserve(element_shape=[-1], num_elements=4, **FLOATS)
    items = raw.TensorListSetItem(input_handle=items, index=i, item=x[0])
    return _stack(tf, items), raw.TensorListElementShape(input_handle=items, shape_type=tf.int64)


def list_resized(tf, x, i):
    return [
        _stack(tf, tf.raw_ops.TensorListResize(input_handle=_list_of(tf, x), size=size))
        for size in (i, 6)
    ]


def list_scatter_gather(tf, x, i):
    raw, shape = tf.raw_ops, tf.shape(x)[1:]
    first = raw.TensorListScatter(tensor=x, indices=[4, 0, 2, 1], element_shape=shape)
    second = raw.TensorListScatterV2(
        tensor=x, indices=[3, 0, 2, 1], element_shape=shape, num_elements=6
    )
    third = raw.TensorListScatterIntoExistingList(input_handle=second, tensor=x[:2], indices=[5, 1])
    taken = raw.TensorListGather(
        input_handle=third, indices=tf.stack([5, i]), element_shape=shape, **FLOATS
    )
    return _stack(tf, first), taken


def list_parts(tf, x, i):
    raw, shape = tf.raw_ops, tf.concat([[-1], tf.shape(x)[1:]], 0)
    parts = raw.TensorListSplit(tensor=x, element_shape=shape, lengths=np.array([1, 0, 3]))
    longer = raw.TensorListResize(input_handle=parts, size=4)
    return raw.TensorListConcat(input_handle=parts, **FLOATS), raw.TensorListConcatV2(
        input_handle=longer, element_shape=shape, leading_dims=np.array([1, 0, 3, 2]), **FLOATS
    )


def list_batches(tf, x, i):
    raw = tf.raw_ops
    batch = tf.stack([_list_of(tf, x), _list_of(tf, x[:1])])
    pushed = raw.TensorListPushBackBatch(input_handles=batch, tensor=x[2:])
    joined = raw.TensorListConcatLists(input_a=pushed, input_b=batch, **FLOATS)
    return [_stack(tf, items) for items in tf.unstack(joined, 2)]


CASES = [
    *(
        Case(f"container_{build.__name__}", build, rows_and_index)
        for build in (array_read_write, array_growing, array_fixed_size, list_get_set)
    ),
    *(
        Case(f"container_{build.__name__}", build, rows_and_good_index)
        for build in (
            array_parts,
            array_unwritten_zeros,
            array_read_twice,
            array_written_twice,
            list_push_pop,
            list_reserved,
            list_resized,
            list_scatter_gather,
            list_parts,
        )
    ),
    *(
        Case(f"container_{build.__name__}", build, rows_and_good_index, gradients=False)
        for build in (
            array_unwritten,
            array_empty,
            array_empty_and_shapeless,
            array_closed,
            array_of_strings,
            array_gradient_with_shape,
            stack_ops,
            optionals,
            list_batches,
        )
    ),
]
