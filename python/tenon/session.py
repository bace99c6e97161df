"""A compiled model."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from .options import Providers, SessionOptions, target_of

if TYPE_CHECKING:
    from typing import Self

Path = str | os.PathLike[str]


class NodeArg(NamedTuple):
    """An input or output. An output has no type or shape if the model cannot be typed before it sees its inputs."""

    name: str
    type: str | None
    shape: list[int | str] | None


class InferenceSession(_native.Session):
    """A model that is ready to run, from any number of threads.

    `path_or_bytes` is an ONNX file or its contents, or a `.tenon` file. The keywords are the command line's options,
    and override `sess_options` and `providers`. A session pickles as its arguments, with paths made absolute.
    """

    _arguments: tuple[str | bytes, dict[str, Any]]

    def __new__(
        cls,
        path_or_bytes: Path | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: object = None,
        *,
        target: str | None = None,
        threads: int | None = None,
        precision: str = "f32",
        pipeline: Path | None = None,
        patterns: Path | Sequence[Path] = (),
        adapter: int | str | None = None,
        fetch: Sequence[str] = (),
        seed: int | None = None,
    ) -> "Self":
        model = path_or_bytes if isinstance(path_or_bytes, bytes) else os.path.abspath(path_or_bytes)
        if pipeline is not None and os.fspath(pipeline).lower().endswith(".toml"):
            pipeline = os.path.abspath(pipeline)
        options: dict[str, Any] = {
            "target": target or (target_of(providers) if providers else None),
            "threads": threads or (sess_options and sess_options.intra_op_num_threads) or None,
            "precision": precision,
            "pipeline": pipeline and os.fspath(pipeline),
            "patterns": [
                os.path.abspath(it) for it in ([patterns] if isinstance(patterns, str | os.PathLike) else patterns)
            ],
            "adapter": None if adapter is None else str(adapter),
            "fetch": fetch,
            "seed": seed,
        }
        session = super().__new__(cls, model, **options)
        session._arguments = (model, options)
        return session

    def get_inputs(self) -> list[NodeArg]:
        return [node_arg(*described) for described in self._inputs(False)]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default, and so need not be fed."""
        return [node_arg(*described) for described in self._inputs(True)]

    def get_outputs(self) -> list[NodeArg]:
        return [node_arg(*described) for described in self._outputs()]

    def __reduce__(self) -> tuple[Callable[..., "InferenceSession"], tuple[str | bytes]]:
        model, options = self._arguments
        return functools.partial(InferenceSession, **options), (model,)


def node_arg(name: str, form: tuple[str, list[int | str]] | None) -> NodeArg:
    return NodeArg(name, f"tensor({form[0]})", form[1]) if form else NodeArg(name, None, None)
