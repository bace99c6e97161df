from collections.abc import Mapping, Sequence
from typing import Any, Self

from numpy.typing import ArrayLike, NDArray

VERSION: str

_Described = tuple[str, tuple[str, list[int | str]] | None]

class Session:
    def __new__(
        cls,
        model: str | bytes,
        *,
        target: str | None,
        threads: int | None,
        precision: str,
        pipeline: str | None,
        patterns: Sequence[str],
        adapter: str | None,
        fetch: Sequence[str],
        seed: int | None,
    ) -> Self: ...
    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, ArrayLike], run_options: object = None
    ) -> list[NDArray[Any]]: ...
    @property
    def compilations(self) -> int: ...
    @property
    def variants(self) -> int: ...
    @property
    def variant_reasons(self) -> list[str]: ...
    def _inputs(self, have_defaults: bool) -> list[_Described]: ...
    def _outputs(self) -> list[_Described]: ...

def adapters() -> list[str]: ...
def main(arguments: Sequence[str]) -> int: ...
