"""What `train` can be told, from the command line or from Python."""

import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

from systemone.config.settings import Dtype, EngineName


class TrainOptions(TypedDict, total=False):
    """Each has the meaning of the `systemone train` flag of its name."""

    state: str | Sequence[str]
    # The column of each question whose column is not named by its id.
    labels: Mapping[str, str]
    tags: str | None
    encoding: str
    drop_conflicts: bool
    encoder: str | None
    cache: bool
    max_error: float | None
    # By `ID.OPTION`.
    min_recall: Mapping[str, float]
    min_precision: Mapping[str, float]
    force: bool
    fallback: str | None
    teacher: str | None
    # The rest are for the fallback and the teacher.
    engine: EngineName | None
    dtype: Dtype | None
    config: str | os.PathLike[str] | None
    api_key: str | None
    timeout: float | None
