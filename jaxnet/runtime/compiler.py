"""XLA's compiler: the options that decide speed and change no result, and the cache of its programs."""

from functools import cache

import jax
from jax.errors import JaxRuntimeError
from jax.experimental.compilation_cache import compilation_cache

from jaxnet.formats.files import cache_folder

_MAX_CACHE_BYTES = 2**31
_MIN_COMPILE_SECONDS = 0.2  # JAX's default of a second would leave out a small net's inference

# `xla_cpu_prefer_vector_width=512` would speed up activations, but jax 0.10 then computes `arctan` wrongly.
_CPU_OPTIONS = {
    # In jax 0.10 this pass removes optimization barriers before the fusion that they are there to prevent.
    "xla_disable_hlo_passes": "cse_barrier_expander",
    # YNNPACK keeps matrix products and sums, but not convolutions, which Eigen runs faster.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE",
}


@cache
def compiler_options() -> dict[str, str]:
    """The options for the current backend, less any that this version of XLA does not know."""
    options = _CPU_OPTIONS if jax.local_devices()[0].platform == "cpu" else {}
    return {name: value for name, value in options.items() if _is_known(name, value)}


def _is_known(name: str, value: str) -> bool:
    try:
        jax.jit(lambda x: x).lower(0).compile({name: value})
    except JaxRuntimeError:
        return False
    return True


@cache
def enable_compile_cache() -> None:
    """Keeps programs in the user's cache folder, unless the user has chosen another or turned that off."""
    config = jax.config.values
    if config["jax_compilation_cache_dir"] or not config["jax_enable_compilation_cache"]:
        return
    if jax.process_count() > 1:
        # Only host 0 would write to the cache, and its cached step can deadlock with the others' fresh ones.
        return
    folder = cache_folder("compiled")
    if folder is None:
        return
    min_seconds = min(config["jax_persistent_cache_min_compile_time_secs"], _MIN_COMPILE_SECONDS)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", min_seconds)
    jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    compilation_cache.reset_cache()  # JAX reads these settings once, at its first compilation
