"""The recipe schema. The recipe reference is generated from its docstrings and field descriptions."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from kerasreg_base.catalog import SAMPLE_DATASET

RECIPE_FORMAT = 1

type TomlTable = dict[str, Any]


class Section(BaseModel):
    """A TOML table with a fixed set of keys."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    def to_toml_table(self) -> TomlTable:
        """Return the keys and values, without the `None` values that TOML cannot represent."""
        return self.model_dump(exclude_none=True)


class ArgumentSection(Section):
    """A TOML table whose other keys are the arguments of a function or class."""

    model_config = ConfigDict(extra="allow")

    @property
    def arguments(self) -> TomlTable:
        return dict(self.model_extra or {})


class DataSection(Section):
    """The arguments of `kr.data.load`, and the `neighbors` argument of `kr.data.mix`.

    A relative path is resolved against the directory of the recipe file or, in a bundled recipe, against the
    working directory.
    """

    source: str = Field(
        default=SAMPLE_DATASET,
        description="An image directory, a CSV, TSV, `.npz`, CoNLL-U or IDX file, or the name of a dataset.",
    )
    target: str | list[str] | None = Field(
        default=None, description="The column, feature or array to predict, or a list of them for several tasks."
    )
    validation: float = Field(
        default=0.1, gt=0, lt=1, description="The fraction of the training data to validate on, if not already split."
    )
    test: float = Field(default=0.2, gt=0, lt=1, description="The fraction to test on, if not already split.")
    seed: int = Field(default=0, ge=0, description="The seed of the splits and of label subsampling.")
    task: Literal["auto", "classification", "regression"] = Field(
        default="auto", description="The task type. `auto` infers it from the targets."
    )
    size: int | None = Field(default=None, ge=1, description="The height and width to resize images to.")
    grey: bool = Field(default=False, description="Whether to convert images to one channel.")
    ignore: list[str] | None = Field(default=None, description="The table columns to exclude from the inputs.")
    window: int = Field(default=5, ge=1, le=101, description="For text, the number of words in each input window.")
    labels_per_class: int | None = Field(
        default=None, ge=1, description="The training labels to keep per class. The other examples become unlabeled."
    )
    labeled: float | dict[str, float] | None = Field(
        default=None, description="The fraction of training labels (for text, sentences) to keep, or one by task."
    )
    unlabeled: str | list[str] | None = Field(
        default=None, description="Paths of additional unlabeled examples, of the same modality as `source`."
    )
    videos: str | list[str] | None = Field(
        default=None, description="Paths of videos or of directories of frames, for `TemporalCoherence`."
    )
    neighbors: int | Literal["labels"] | None = Field(
        default=None,
        description="For `NeighborEmbedding`, the number of nearest neighbors, or `labels` to pair examples by class.",
    )


class ModelSection(ArgumentSection):
    """The network. All other keys are arguments of the factory."""

    factory: str = Field(
        default="convnet", description="A factory in `kr.models`. With `start`, defaults to the checkpoint's."
    )
    start: str | None = Field(
        default=None,
        description="A checkpoint name or run directory that provides the initial weights and the defaults of the "
        "other keys. The output layers are reinitialized unless the classes are the same. Not for text or tables.",
    )


class TrainingSection(Section):
    """The optimizer and the training loop."""

    epochs: int = Field(default=20, ge=1, description="The maximum number of epochs.")
    batch_size: int = Field(default=64, ge=1, description="The number of labeled examples in a batch.")
    unlabeled_batch_size: int | None = Field(
        default=None, ge=1, description="The number of unlabeled examples in a batch, as in `kr.data.mix`."
    )
    steps_per_epoch: int | None = Field(
        default=None, ge=1, description="The number of steps in an epoch. Defaults to one pass over the data."
    )
    optimizer: Literal["adam", "sgd", "rmsprop"] = Field(
        default="adam", description="The optimizer. `sgd` uses Nesterov momentum."
    )
    learning_rate: float = Field(default=1e-3, gt=0, description="The learning rate, or the peak of its schedule.")
    momentum: float = Field(default=0.9, ge=0, lt=1, description="The momentum of SGD, or `beta_1` of Adam.")
    schedule: Literal["constant", "cosine"] = Field(
        default="constant", description="The learning rate schedule. `cosine` warms up linearly, then decays to zero."
    )
    warmup: float = Field(default=0.1, ge=0, lt=1, description="The fraction of the steps in which `cosine` warms up.")
    fast: bool = Field(default=True, description="The `fast` argument of `kr.regularize`: bfloat16 where supported.")


class PretrainingSection(Section):
    """Pretraining of a tagger's embeddings in `kr.models.window_ranker`, with Adam and a cosine schedule."""

    epochs: int = Field(default=1, ge=1, description="The number of passes over the unlabeled windows.")
    batch_size: int = Field(default=2048, ge=2, description="The number of windows in a batch.")
    learning_rate: float = Field(default=0.01, gt=0, description="The peak learning rate.")
    hidden: int = Field(default=256, ge=1, description="The width of the ranking model's hidden layer.")
    replacements: int = Field(default=64, ge=1, description="The number of negative samples for each window.")


class EarlyStoppingSection(ArgumentSection):
    """Early stopping. All other keys are arguments of `kr.callbacks.EarlyStopping`."""

    then: Literal["stop", "retrain", "keep_training"] = Field(
        default="stop", description="Whether to stop, or `retrain` or `keep_training` with the validation data added."
    )
    max_epochs: int = Field(default=20, ge=1, description="The maximum number of epochs of `keep_training`.")


class TechniqueEntry(ArgumentSection):
    """One technique. All other keys are arguments of its class."""

    type: str = Field(description="The name of the technique's class, such as `Dropout`.")


class Recipe(Section):
    """A complete specification of a training run. Every key is optional."""

    format: int = Field(default=RECIPE_FORMAT, ge=1, description="The version of the recipe format.")
    description: str = Field(default="", description="A one-line summary, which `kerasreg list` prints.")
    seed: int = Field(default=0, ge=0, lt=2**32, description="The seed of the initial weights, noise and shuffling.")
    data: DataSection = Field(default=DataSection(), description="The dataset and its splits.")
    model: ModelSection = Field(default=ModelSection(), description="The network.")
    pretraining: PretrainingSection | None = Field(default=None, description="Embedding pretraining, for text.")
    training: TrainingSection = Field(default=TrainingSection(), description="The optimizer and the training loop.")
    early_stopping: EarlyStoppingSection | None = Field(default=None, description="Omit it to train for all epochs.")
    techniques: list[TechniqueEntry] = Field(default=[], description="The regularization techniques.")
    space: list[TechniqueEntry] | None = Field(default=None, description="The search space of `kerasreg tune`.")

    @property
    def trains_on_validation_data(self) -> bool:
        return self.early_stopping is not None and self.early_stopping.then != "stop"
