"""Advice for a NaN or Inf that came from outside the step, or whose cause was not seen."""

from __future__ import annotations

from nbtfdbg.advice.dialects import ByDialect, Wording

WORDINGS: dict[str, Wording] = {
    "skip_empty_batches": "Skip empty batches: they also spoil the moving averages.",
    "find_source": "Find where that value comes from.",
    "empty_truth": "Leave out examples with no truth, or pass normalize=False.",
    "inside_python_function": "The cause is inside that function. Call it on this step's inputs "
    "within np.errstate(all='raise') to find the line.",
    "squared_magnitudes": "Give it squared magnitudes, before any log or normalisation.",
    "check_byte_layout": "Check that out_type and little_endian are those with which the data was "
    "written.",
    "clean_examples": "Remove or replace such values where the examples are written, or leave the "
    "feature out of those examples and give it a default_value.",
    "clean_text": "Remove or replace such entries in the data.",
    "check_table": "Check the values with which the table was filled.",
    "earlier_checkpoint": "Restore an earlier checkpoint, and record the training that led to this "
    "one.",
    "dump_more_tensors": "Check what this op is given. Dump more tensors, or run the program under "
    "%%tfrun, to see why.",
    "clean_data": ByDialect(
        "Clean the data before feeding it: drop or fill in the bad entries (np.isfinite finds "
        "them), or replace them in the graph with tf.where before any arithmetic.",
        tf2="Clean the data before passing it in: drop or fill in the bad entries (np.isfinite "
        "finds them), or replace them with tf.where before any arithmetic.",
        keras="Clean the data before it goes to the model: drop or fill in the bad entries "
        "(np.isfinite finds them).",
    ),
    "column_of_nan": "Check how that column was made, or drop it. Scaling a constant column "
    "divides 0 by 0, and pandas gives NaN where a map, a conversion or an index matches nothing. "
    "If it is NaN only in some rows, as at the start of a rolling window, drop those.",
    "numpy_division": "The divisor is zero there, as the standard deviation or the range of a "
    "constant example is, and 0/0 is NaN. Add a small constant to it, or leave such examples out.",
    "numpy_root_or_log": "The log of zero is -Inf, and a negative number has no log or root. Keep "
    "the input above 0 with np.maximum, or leave such examples out.",
    "numpy_overflow": "The result is too large for its dtype. Scale the input or bound it with "
    "np.clip, or compute in a wider dtype.",
    "numpy_domain": "Keep that line's inputs finite and within its domain, or leave out the "
    "examples that are not.",
    "check_python_source": "Check the data that it reads (np.isfinite finds bad entries). If that "
    "is clean, call it within np.errstate(all='raise') to find the line.",
    "check_captured": "It was so before the pipeline ran: check the array that it was made from.",
    "adapt_again": "Drop or fill in the bad entries before adapt (np.isfinite finds them; dropna "
    "leaves Inf). Then adapt again, and build and compile the model anew.",
    "see_caveats": "See what could not be checked, and rerun.",
    "check_constant": ByDialect(
        "It was so when the graph was built: check the array that it was made from.",
        tf2="It was so when the function was traced: check the array that it was made from.",
    ),
    "check_assignment": "Check what sets it there: its initial value, set_weights, a checkpoint, "
    "eager code or another process.",
    "start_again": ByDialect(
        "The fault happened earlier. Initialise the variables again (run "
        "tf.global_variables_initializer(), or restore a good checkpoint) and rerun while "
        "recording, so that the step which causes it is seen.",
        tf2="The fault happened earlier. Create the variables and the optimizer again, or restore "
        "a good checkpoint, and rerun while recording, so that the step which causes it is seen.",
        keras="The fault happened earlier, and fit goes on from the weights that it left. Build "
        "the model again, or load good weights, compile it with a new optimizer, and rerun while "
        "recording, so that the step which causes it is seen.",
    ),
    "check_op": "Check what this op is given and returns.",
    "dump_whole_tensors": "Dump whole tensors, or run the program under %%tfrun, to see the "
    "elements and the cause.",
    "allow_replay": "Remove what kept the run from being replayed, which the caveats name, to see "
    "the elements and the cause.",
    "larger_budget": "Record with a larger memory_budget, or with fewer passes in one run, to see "
    "the elements and the cause.",
    "record_updates": "Run the program under %%tfrun, which also looks at each update's result.",
    "see_other_workers": "Read the verdict on the other workers: the one where it began names the "
    "cause.",
    "make_repeatable": "Make the step repeatable: pass its data as arguments, and draw random "
    "numbers with tf.random.Generator or Keras layers.",
}
