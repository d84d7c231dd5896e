"""Choose what runs a model. This is the one place where answering may reach for torch."""

from dataclasses import replace

from demur.bundle.bundle import Bundle
from demur.bundle.files import FileKind, file_name
from demur.bundle.manifest import ONNX
from demur.errors import GraphError, ModelError
from demur.extras import needs_torch
from demur.runtime.engine import OnnxEngine
from demur.runtime.ensemble import EnsembleSampler
from demur.runtime.options import SamplerOptions, wants_cuda
from demur.runtime.sampler import ArraySampler, SamplesArrays


def sampler_for(bundle: Bundle, options: SamplerOptions, *, features: bool, trust_code: bool) -> SamplesArrays:
    """The stored graph, unless the options ask for what only torch can do or there is no graph to run."""
    manifest = bundle.manifest
    if manifest.members:
        return _of_an_ensemble(bundle, options, trust_code=trust_code)
    if manifest.architecture.name == ONNX:
        bundle, options = _ready_to_run(bundle, options)
    if manifest.precision == "int8":
        return _from_graph(bundle, _int8_engine(bundle, options), options)
    if wants_cuda(options.device):
        purpose = "Running on a GPU"
    elif manifest.precision != "float32":
        raise ModelError(f"Precision {manifest.precision} needs a CUDA device.")
    elif options.engine == "replicate":
        purpose = "--engine replicate"
    elif "graph" not in bundle.files:
        purpose = f"{bundle.name} has no compiled graph. Serving it so, or adding one with `demur compile`,"
    elif (engine := open_graph(bundle, "graph", options.threads)).identity == manifest.network_identity:
        return _from_graph(bundle, engine, options)
    else:
        graph = file_name("graph", manifest.files["graph"])
        purpose = f"{graph} was compiled from other weights or settings than {bundle.name}'s, and `demur compile`"

    with needs_torch(purpose):
        from demur.sampling import load_sampler
        from demur.sampling.sampler import OnArrays

    is_users_code = manifest.architecture.name.startswith("python:")  # which can change while the folder does not
    sampler = load_sampler(
        lambda: bundle.network(trust_code=trust_code),
        manifest.input_shape,
        samples=manifest.samples,
        seed=manifest.seed,
        features=features,
        precision=manifest.precision,
        identity=None if is_users_code else manifest.network_identity,
        options=options,
    )
    return OnArrays(sampler, options.threads)


def compiled(bundle: Bundle, *, trust_code: bool = False) -> Bundle:
    """The model with a fresh graph or, with a warning, with none if ONNX cannot express its network."""
    manifest = bundle.manifest
    if manifest.members:
        from demur.bundle.ensemble import members_of, pack

        graphs = [compiled(member, trust_code=trust_code).files.get("graph") for member in members_of(bundle)]
        return pack(bundle, "graphs", list(filter(None, graphs))) if all(graphs) else bundle.without("graphs")
    if manifest.architecture.name == ONNX:
        from demur.runtime.adopting import adopt

        source, rate = bundle.arrays("weights")[ONNX].tobytes(), manifest.architecture.dropout
        return bundle.with_file("graph", adopt(source, manifest.input_shape, rate, manifest.network_identity))

    with needs_torch("Compiling"):
        from demur.sampling.compiling import checked_network, compile_graph, probe_inputs

    example = probe_inputs(manifest.input_shape)
    network = checked_network(bundle.network(trust_code=trust_code), example, features=True)
    graph = compile_graph(network, example, manifest.network_identity)
    return bundle.with_file("graph", graph) if graph else bundle.without("graph")


def has_current_graph(bundle: Bundle) -> bool:
    return "graph" in bundle.files and open_graph(bundle, "graph").identity == bundle.manifest.network_identity


def open_graph(bundle: Bundle, kind: FileKind, threads: int | None = None) -> OnnxEngine:
    try:
        return OnnxEngine(bundle.files[kind], threads)
    except GraphError as error:
        name = file_name(kind, bundle.manifest.files[kind])
        raise GraphError(
            f"This ONNX Runtime cannot load {name} ({str(error)[:200]}). Run `demur compile` on {bundle.name}."
        ) from error


def _of_an_ensemble(bundle: Bundle, options: SamplerOptions, *, trust_code: bool) -> EnsembleSampler:
    from demur.bundle.ensemble import members_of

    members = [
        (member.manifest.preprocessing.normalise, sampler_for(member, options, features=True, trust_code=trust_code))
        for member in members_of(bundle)
    ]
    return EnsembleSampler(members, bundle.manifest.samples)


def _ready_to_run(bundle: Bundle, options: SamplerOptions) -> tuple[Bundle, SamplerOptions]:
    """A model that came as an ONNX file has no torch network to fall back on."""
    if options.device not in ("auto", "cpu") or options.engine != "split":
        raise ModelError(f"{bundle.name} came from an ONNX file, so it runs only on a CPU, with the default engine.")
    return bundle if has_current_graph(bundle) else compiled(bundle), replace(options, device="cpu")


def _int8_engine(bundle: Bundle, options: SamplerOptions) -> OnnxEngine:
    if options.device not in ("auto", "cpu") or options.engine != "split":
        raise ModelError("Precision int8 runs only on a CPU, with the default engine. Or pass --precision float32.")
    engine = open_graph(bundle, "int8", options.threads) if "int8" in bundle.files else None
    if engine is None or engine.identity != bundle.manifest.network_identity:
        raise ModelError(f"{bundle.name} has no int8 graph of its weights. Run `demur calibrate --precision int8`.")
    return engine


def _from_graph(bundle: Bundle, engine: OnnxEngine, options: SamplerOptions) -> ArraySampler:
    samples, seed = bundle.manifest.samples, bundle.manifest.seed
    return ArraySampler(engine, engine.anatomy, samples=samples, seed=seed, memory_budget=options.memory_budget)
