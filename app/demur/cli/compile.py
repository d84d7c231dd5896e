"""`demur compile`"""

import logging

from demur.cli import options as shared
from demur.errors import GraphError, ModelError

log = logging.getLogger(__name__)


def compile_model(model: shared.Model, trust_code: shared.TrustCode = False) -> None:
    """Store a model's compiled graph in its folder, so that it serves without torch."""
    from demur.bundle import load_bundle, locate, save_bundle
    from demur.bundle.engines import compiled, open_graph
    from demur.predictor import Predictor

    folder = locate(model)
    try:
        bundle = load_bundle(folder, skip=["graph", "graphs"])
        if "int8" in bundle.files:
            open_graph(bundle, "int8")
    except GraphError:
        bundle = load_bundle(folder, skip=["graph", "graphs", "int8"]).without_int8().without("int8")
        log.warning("The int8 graph is unusable, so the model returns to float32. Run `demur calibrate` on it again.")
    bundle = compiled(bundle, trust_code=trust_code)
    if not {"graph", "graphs"} & set(bundle.files):
        raise ModelError(f"{model} cannot be compiled, and is unchanged. It still serves where torch is installed.")
    if bundle.manifest.precision in ("float32", "int8"):
        Predictor(bundle, options=shared.sampler_options("cpu"))  # proves that it serves
    save_bundle(bundle, folder)
    print(f"Compiled {folder}, version {bundle.manifest.version}. It now serves without torch.")
