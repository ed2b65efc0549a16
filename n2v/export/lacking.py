"""The steps of a model that an export cannot hold, since they search whole planes."""

from __future__ import annotations

from n2v.model.model import Model


def lacking_steps(model: Model) -> str:
    """What the user of an export must do before it. Empty if it does all that the model does."""
    corrections = model.corrections
    steps = {
        "leave out padding, NaN or masked pixels": corrections.padding,
        "fill in hot pixels": corrections.hot_pixels,
        "remove stripes": corrections.stripes,
        "use other frames": model.architecture.stands_alone,
        "align the other frames, or stop at a cut": model.architecture.context.means,
        "pick channels": bool(model.picked_channels),
    }
    lacking = [step for step, is_used in steps.items() if is_used]
    if not lacking:
        return ""
    text = f"Unlike n2v, the export does not {', nor '.join(lacking)}. On images that need none of that, the two agree."
    if model.picked_channels:
        numbers = [str(number) for number, is_picked in enumerate(model.picked_channels) if is_picked]
        text += f" Give it only channel(s) {', '.join(numbers)}."
    return text
