"""What the words in tables' cells mean, by the key of their column."""

from kerasprof.views.parts.ratios import OVERHEAD_FACTOR

TERMS = {
    "part": {
        "forward": "Ops that compute the model's outputs",
        "backward": "Ops that compute gradients",
        "optimizer": "Ops that update the weights",
        "loss": "Ops of the loss and of its gradient",
        "metrics": "Ops that update the metrics",
        "input": "The time that a step was blocked, waiting for its batch",
        "communication": "Exchanges between devices or workers",
        "callbacks": "Keras's callbacks, the progress bar included",
        "compile": "Tracing and compiling the step's function",
        "framework": "Time with no op running: Python, dispatch and scheduling",
        "user_code": "Your loop's own Python, with no op running",
        "unattributed": "Ops with no evident owner",
        "steps": "The run's steps, without compiling and callbacks",
        "validation": "Evaluation inside fit",
        "kerasprof": "Starting and stopping the tracer, and writing reports",
        "other": "What is left, such as setting up the data",
    },
    "bound": {
        "compute": "At the peaks, its arithmetic takes longer than moving its bytes",
        "memory": "At the peaks, moving its bytes takes longer than its arithmetic",
        "overhead": f"It takes over {OVERHEAD_FACTOR} times as long as the peaks would explain",
    },
    "where": {
        "loader": "Code that makes batches",
        "callback": "Code in a Keras callback",
        "loop": "Your own training loop",
        "op": "Python that a compiled step calls",
        "model": "A layer's own Python, in eager mode",
        "thread": "Any other thread",
    },
    "verdict": {
        "slower": "Slower in B, by more than the spread between steps explains",
        "faster": "Faster in B, by more than the spread between steps explains",
        "noise": "The spread between steps explains this change, at 95% confidence",
        "added": "Only in B",
        "removed": "Only in A",
    },
}
TRIAL_VERDICTS = {
    "faster": "Its warm steps were faster than the baseline's",
    "no_change": "Its warm steps were about as fast as the baseline's",
    "slower": "Its warm steps were slower than the baseline's",
    "changed_results": "It changes the training, so it is never chosen, however fast it is",
    "unchecked": "It was faster, but its results were not compared, so it is never chosen",
    "failed": "It crashed, hung or ran out of memory",
    "skipped": "It could not be tried",
}
