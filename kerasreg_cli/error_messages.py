"""Formatting errors for the terminal."""

# Library messages name Python arguments and recipe keys. This maps them to their command-line equivalents.
_OPTION_NAMES = {
    "`output_directory`": "--out",
    "`overwrite=True`": "--overwrite",
    "`data.source`": "`data.source` (--data)",
    "`data.videos`": "`data.videos` (--videos)",
    "`target`": "`target` (--target)",
    "`task`": "`task` (--set data.task=VALUE)",
}


def format_error(error: Exception) -> str:
    """Return the message of `error` on one line, with the options that correspond to the arguments it names."""
    # Keras wraps an error that was raised inside a layer, and prints the original message in bold.
    message = str(error).partition("\x1b[1m")[2].partition("\x1b[0m")[0] or str(error)
    for argument, option in _OPTION_NAMES.items():
        message = message.replace(argument, option, 1)
    return " ".join(message.split())
