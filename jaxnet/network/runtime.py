"""Settings of the process and of the compiler that decide speed and change no result."""

from functools import cache

import jax
from jax.errors import JaxRuntimeError
from jax.experimental.compilation_cache import compilation_cache

from jaxnet.allocator import keep_freed_memory
from jaxnet.formats.files import cache_folder

_CACHE_BYTES, _CACHED_FROM_SECONDS = 2**31, 0.2

_CPU_OPTIONS = {
    # That of jax 0.10 drops the barriers of `stored` before it fuses.
    "xla_disable_hlo_passes": "cse_barrier_expander",
    # YNNPACK keeps products and sums but not convolutions, which Eigen runs faster.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE",
}


@cache
def prepare_process() -> None:
    """Once, before the first array is made."""
    # Only host 0 would write to the cache, and its cached step can deadlock with the others' fresh ones.
    if jax.process_count() == 1:
        _cache_compilations()
    if jax.default_backend() == "cpu":
        keep_freed_memory()


def tunes_for_cpu() -> bool:
    """Whether the forms of `layers/ops` are the faster ones."""
    return jax.default_backend() == "cpu"


@cache
def compiler_options() -> dict[str, str]:
    """Those that this XLA knows, since it makes no promise to keep them."""
    options = _CPU_OPTIONS if jax.default_backend() == "cpu" else {}
    return {name: value for name, value in options.items() if _is_known(name, value)}


def _cache_compilations() -> None:
    """Leaves the user's own cache alone."""
    if jax.config.jax_compilation_cache_dir or not jax.config.jax_enable_compilation_cache:  # type: ignore[attr-defined]
        return
    if folder := cache_folder("compiled"):
        least = min(jax.config.jax_persistent_cache_min_compile_time_secs, _CACHED_FROM_SECONDS)  # type: ignore[attr-defined]
        jax.config.update("jax_persistent_cache_min_compile_time_secs", least)
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        compilation_cache.reset_cache()


def _is_known(name: str, value: str) -> bool:
    try:
        jax.jit(lambda x: x).lower(0).compile({name: value})
    except JaxRuntimeError:
        return False
    return True
