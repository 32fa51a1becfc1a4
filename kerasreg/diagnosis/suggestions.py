"""Suggested changes for each verdict."""

from collections.abc import Collection

from kerasreg.diagnosis.verdict import NEITHER, OVERFITTING, UNDERFITTING

_EARLY_STOPPING_SUGGESTION = "kr.callbacks.EarlyStopping, which restores the best epoch's weights."
_TUNING = "kr.tune, or the kerasreg tune command, which searches for techniques and their strengths."


def suggest_changes(
    verdict: str, technique_names: Collection[str], has_images: bool, is_classification: bool, has_loss_risen: bool
) -> list[str]:
    """Return suggestions for a model that already uses the techniques in `technique_names`."""
    early_stopping = [] if "EarlyStopping" in technique_names else [_EARLY_STOPPING_SUGGESTION]
    technique_names = set(technique_names) - {"EarlyStopping"}
    if has_loss_risen and verdict != OVERFITTING:
        return [*early_stopping, *([_TUNING] if verdict == NEITHER else []), "Fewer epochs, or a lower learning rate."]
    if verdict == NEITHER:
        return ["More regularization is unlikely to help much. Try a larger network, longer training or more data."]
    if verdict == UNDERFITTING:
        return [
            "Train for longer, or try another learning rate.",
            *([f"Weaken {', '.join(sorted(technique_names))}."] if technique_names else []),
            "Make the network wider or deeper.",
            "Check that the inputs and regression targets are scaled, and that their rows are aligned.",
        ]
    suggestions = {}
    if has_images and is_classification:
        suggestions["Augment"] = "kr.Augment(translate=0.1, rotate=10, scale=0.1), which usually helps most on images."
    suggestions["Dropout"] = "kr.Dropout(0.3) on the hidden layers."
    suggestions["WeightDecay"] = "kr.WeightDecay(0.05), or kr.L2(1e-4)."
    if not has_images:
        suggestions["Noise"] = "kr.Noise(0.2, where='input')."
    if is_classification:
        suggestions["LabelSmoothing"] = "kr.LabelSmoothing(0.1), against overconfidence."
    return [
        _TUNING,
        *(f"A stronger {name}." if name in technique_names else suggestion for name, suggestion in suggestions.items()),
        *early_stopping,
    ]
