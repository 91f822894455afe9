"""Sentences for what an application fed to a model, and what it got."""

from ortdiff.evidence import Received, Slip, WrongInput
from ortdiff.report.sentences.values import how_many
from ortdiff.text import counted, figure, percent, shape_text

_LAYOUTS: dict[tuple[int, ...], str] = {
    (2, 3, 1): "channels last (NHWC), as a canvas has them",
    (3, 1, 2): "channels first (NCHW)",
}
_FLIPS = {"vertical": "upside down", "horizontal": "mirrored"}


def received(seen: Received) -> str:
    if seen.error:
        return f"ONNX Runtime stopped the application with an error: {seen.error}"
    if seen.is_on_cpu_too:
        text = f"the recorded {seen.outputs[0]} is NaN or infinite everywhere, and so is the CPU's"
        return f"{text}\nthe inputs of this run or the model cause that, and not the runtime"
    if seen.nonfinite:
        text = f"has {seen.nonfinite:,} NaN or infinite values that differ from the CPU's"
    elif seen.form:
        text = f"has the {seen.form.what} {seen.form.got}, and the CPU gives {seen.form.expected}"
    else:
        text = f"is off by up to {figure(seen.atol)}, {percent(seen.share or 0)} of its range"
    others = f"; so {'is' if len(seen.outputs) == 2 else 'are'} {counted(len(seen.outputs) - 1, 'other output')}"
    here = "the target is right here" if seen.is_right_here else "the target is wrong in another way here"
    cause = f"{here}, so look at the device that recorded it, at the runs before it, and at the application's buffers"
    return f"the recorded {seen.outputs[0]} {text}{others * (len(seen.outputs) > 1)}\n{cause}"


def wrong_input(seen: WrongInput) -> str:
    text = f"the application did not feed {seen.name} as {seen.source} gives it"
    if seen.form:
        text += f": its {seen.form.what} is {seen.form.got}, and should be {seen.form.expected}"
    elif seen.where:
        text += f": it differs in {how_many(seen.where)}, where it is {seen.got} and should be {seen.expected}"
    unexplained = "nothing simple explains it; make sure that the run with this input is among those that were kept"
    return f"{text}\n{', and '.join(slips(seen.slip)) if seen.slip else unexplained}"


def slips(slip: Slip) -> list[str]:
    said = []
    if slip.axes:
        usual = _LAYOUTS.get(tuple(axis + 4 - len(slip.axes) for axis in slip.axes[-3:]))
        layout = usual or f"transposed by {slip.axes}"
        said.append(f"its layout is wrong: the values lie {layout}, as in {shape_text(slip.shape)}")
    if slip.flip:
        said.append(f"the picture is {_FLIPS[slip.flip]}")
    if slip.channels:
        is_reversed = slip.channels[:3] == (2, 1, 0)
        order = (
            "red and blue are swapped, as between RGB and BGR" if is_reversed else f"it has channels {slip.channels}"
        )
        said.append(f"its channel order is wrong: {order}")
    if slip.scale:
        said.append(f"its scale is wrong: the values are {_numbers(slip.scale)} times what they should be")
    if slip.shift:
        said.append(f"the values are {'then ' * bool(slip.scale)}shifted by {_numbers(slip.shift)}")
    if max(len(slip.scale), len(slip.shift)) > 1:
        said[-1] += "; look at the mean and the deviation that normalise each channel"
    for count, end in zip(slip.ends, ("start", "end"), strict=True):
        said += [f"it {'has an extra' if count > 0 else 'lacks'} {counted(abs(count), 'value')} at its {end}"] * bool(
            count
        )
    return said or ["only fine detail differs, as with another filter for resizing"]


def _numbers(values: tuple[float, ...]) -> str:
    texts = [f"1/{1 / value:.3g}" if 0 < value < 0.02 and len(values) == 1 else f"{value:.3g}" for value in values]
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"
