"""Advice for a run that raised."""

from __future__ import annotations

from nbtfdbg.advice.dialects import ByDialect, Wording

WORDINGS: dict[str, Wording] = {
    "negative_index": "Negative indices do not count from the end here. Mask them, or map them to "
    "0 first.",
    "index_from_one": ByDialect(
        "Indices count from 0. If yours count from 1, subtract 1; else allow {needed} {counted}.",
        keras="Indices count from 0. If yours count from 1, subtract 1; else allow {needed} "
        "{counted} (the last layer's units for labels, an Embedding's input_dim for ids).",
    ),
    "index_too_large": ByDialect(
        "Allow at least {needed} {counted}, or map unknown values into range.",
        keras="Allow at least {needed} {counted} (the last layer's units for labels, an "
        "Embedding's input_dim for ids), or map unknown values into range.",
    ),
    "integer_divisor": "Divide by tf.maximum(y, 1), or cast to float and use tf.div_no_nan.",
    "integer_power": "Cast the base and the exponent to a float type first.",
    "sort_segments": ByDialect(
        "Sort the rows by id, or use tf.unsorted_segment_sum and its relatives.",
        keras="Sort the rows by id, or use keras.ops.segment_sum(x, ids, sorted=False).",
        keras2="Sort the rows by id, or use tf.unsorted_segment_sum and its relatives.",
    ),
    "feed_placeholder": ByDialect(
        "Add {name} to feed_dict.",
        tf2="Pass the value for {name} to the function as an argument.",
    ),
    "failed_assertion": "Correct the values that reach this assertion, or relax it if they are "
    "legitimate.",
    "missing_python_function": "Feed the op's outputs, or build the graph in this process.",
    "python_result_count": "Return one array for each type in Tout. A list counts as several "
    "results.",
    "python_result_type": "Return {wanted}, or change Tout.",
    "keep_after_read": "Create the TensorArray with clear_after_read=False.",
    "never_written": "Use the array that write() returns, or give an element_shape to read zeros.",
    "write_out_of_range": "Count from 0, and give the TensorArray a larger size or "
    "dynamic_size=True.",
    "give_element_shape": "Give the TensorArray an element_shape.",
    "write_once": "Write each index once, before it is read.",
    "url_safe_base64": "Encode it with base64.urlsafe_b64encode.",
    "feature_kind": "Store it as {field}.",
    "missing_feature": "Add it, or give the feature a default_value.",
    "serialize_example": "Feed example.SerializeToString().",
    "feature_length": "Store as many values as the shape holds.",
    "print_to_stream": "Print to sys.stdout or sys.stderr.",
    "limit_position": "Limit the position with tf.strings.length.",
    "not_a_number": "Remove or replace such entries, for example with tf.where.",
    "initialize_tables": ByDialect(
        "Run tf.tables_initializer() in this session first.",
        tf2="Create the table outside the tf.function, where it is filled at once.",
        keras="Give the lookup layer a vocabulary, or call its adapt method, first.",
    ),
    "mutable_table": "Use a mutable table.",
    "duplicate_key": "Remove one of them.",
    "initialize_variables": ByDialect(
        "Run tf.global_variables_initializer() in this session first, and create it after the "
        "optimizer, whose own variables need initialising too.",
        tf2="Create the variable outside the tf.function, and keep a reference to it.",
    ),
    "reshape_feed": "Reshape the data to {shape}, or put None where {name}'s size varies.",
    "rectangular_feed": "Make the data one rectangular array of {dtype}; pad rows of unequal "
    "length.",
    "unknown_ops": "Feed their outputs, fetch something that does not need them, or register them.",
    "fetch_inside_loop": "Return it from the loop, or read it with Run.tensor(name, iteration=).",
    "feed_inside_loop": "Feed no tensor inside a loop.",
    "fetch_inside_cond": "Fetch the cond's result instead.",
    "use_where": "Use tf.where instead.",
    "narrow_watch": "Narrow the watch, or set tolerate_debug_op_creation_failures.",
    "check_inputs": "Check the shapes and values of this op's inputs, which the recording has.",
    "compare_checkpoint": "Compare the graph's variables with tf.train.list_variables(checkpoint).",
}
