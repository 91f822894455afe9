"""The terms of a report, explained for the place where they appear."""

VERDICTS = {  # the gravest first
    "fault": "From its own inputs, this node gives a result that rounding cannot explain.",
    "boundary": "A value that belongs exactly on a step, as 300 does for Floor, came out a hair off and crossed it.",
    "precision": "The kernel is right, but float16 or a quantised type is too small or too coarse for these values.",
    "output": "An output of the model is further from the CPU's than the tolerance allows.",
    "unchecked": "The node ran on the CPU, so nothing is known about its kernel on the target.",
    "drift": "Tensors inside the model are beyond tolerance, wherever their error was made.",
    "amplifier": "A node that computes correctly, but turns a small error in its inputs into a large one.",
    "reference": "Here the CPU is the side that is off.",
    "hazard": "Whatever this machine does, a user's GPU may get this wrong and still conform to WebGPU.",
    "inconclusive": "The node is so sensitive to rounding that a small fault could hide in it.",
    "costly": "No fault was found here, but the error budget traces a share of the outputs' error to this node.",
    "inherited": "Beyond tolerance, and not to blame: the error comes from its inputs, or is ordinary rounding.",
    "ok": "Nothing was found.",
}

MEASURES = {
    "error": "The size of the difference from the CPU's output, as a share of that output's size (L2 norm).",
    "on any CPU": "The part of the error that the second model has wherever it runs. The target adds the rest.",
    "cosine": "How nearly the two outputs point the same way. 1 is the same direction.",
    "top-1": "The share of rows of logits in which both sides rank the same entry first.",
    "KL": "How far the probabilities moved (Kullback–Leibler divergence). 0 is not at all.",
    "spectrum": "How far the sound's spectrum moved, in decibels. It ignores phase, as the ear mostly does.",
    "floor": (
        "How far rounding noise alone moves the CPU's own output; “all of it” if that changes it altogether. "
        "Where every node is right, an error as small is not the target's."
    ),
}

COLUMNS = {
    "atol": "The largest difference between an element on the target and on the CPU.",
    "rtol": "The largest such difference as a share of the CPU's element. One value near zero makes it large.",
    "avg": "The mean difference.",
    "median": "The median difference.",
    "error": "atol as a share of the tensor's range, which is its largest magnitude.",
    "local": "The same share for the error that this node made itself, from the inputs that the target gave it.",
    "ran on": "The target; the CPU, where the target has no kernel; or the host, for shapes and constants.",
}

MATRIX = {
    "error": "The worst output's difference from the CPU's, as a share of that output's size (L2 norm).",
    "on CPU": "The nodes that the target left to the CPU.",
}

EFFECT = "Its share of the error is what went when only its nodes were made exact."
