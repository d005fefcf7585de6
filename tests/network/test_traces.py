import os
import subprocess
import sys

CODE = """
import sys, numpy as np, jaxnet, jaxnet.network.module as module
walks, usual = [], module._run
module._run = lambda *given: walks.append(1) or usual(*given)
model = jaxnet.load("net.cfg", "net.weights", overrides={"momentum": sys.argv[1]})
boxes = np.tile([[1, 0.5, 0.5, 0.3, 0.3]], (model.spec.options.batch, 1, 1))
images = np.random.default_rng(0).random((len(boxes), *model.spec.options.input_shape))
model = jaxnet.fit(model, [(images, boxes)] * 3)
print(bool(walks), *jaxnet.detect(model, "obj/a.png", 0.01).scores)
"""


def test_a_second_process_traces_nothing_and_gives_the_same_numbers(project, tmp_path):
    def run(momentum, cache="true"):
        settings = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": cache, "XDG_CACHE_HOME": str(tmp_path)}
        traced, *scores = subprocess.check_output(
            [sys.executable, "-c", CODE, momentum], env=settings
        ).split()
        return traced == b"True", scores

    traced, scores = run("0.9")
    assert traced
    assert scores
    assert run("0.9") == (False, scores)
    assert run("0.9", cache="false") == (True, scores)
    assert run("0.1")[1] != scores
    for file in (tmp_path / "jaxnet/traced").iterdir():
        file.write_bytes(file.read_bytes()[:-9])
    assert run("0.9") == (True, scores)
