"""Options of XLA's compiler that decide speed and change no result."""

from functools import cache

import jax
from jax.errors import JaxRuntimeError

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
