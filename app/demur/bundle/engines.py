"""Choose what runs a model. This is the one place where answering may reach for torch."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from demur.bundle.bundle import Bundle
from demur.bundle.files import FileKind, file_name
from demur.bundle.manifest import ONNX, Manifest
from demur.errors import GraphError, ModelError
from demur.extras import needs_torch
from demur.images import Preprocessing
from demur.processes import NICENESS, Arguments, Child, ChildEndedError, Result, lower_priority
from demur.runtime.engine import OnnxEngine
from demur.runtime.ensemble import EnsembleSampler
from demur.runtime.options import SamplerOptions, wants_cuda
from demur.runtime.sampler import ArraySampler, SamplesArrays
from demur.triage.familiarity import KnownData

if TYPE_CHECKING:
    from demur.sampling.loading import Plan
    from demur.sampling.measuring import DeviceMeasurer


class _Compiler:
    """Runs a function here or, if `apart`, in a process that starts when it is first needed."""

    def __init__(self, apart: bool) -> None:
        self._apart = apart
        self._child: Child | None = None

    def run(self, function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not self._apart:
            return function(*args, **kwargs)
        try:
            if self._child is None:
                self._child = Child()
                self._child.call(lower_priority, NICENESS)
            return self._child.call(function, *args, **kwargs)
        except ChildEndedError as ended:
            raise ModelError(f"Compiling failed: {ended}. It may have run out of memory.") from None

    def close(self) -> None:
        if self._child:
            self._child.stop()


def sampler_for(bundle: Bundle, options: SamplerOptions, *, features: bool, trust_code: bool) -> SamplesArrays:
    """The stored graph, unless the options ask for what only torch can do or there is no graph to run."""
    require_precision(bundle, options)
    with closing(_Compiler(options.compile_apart)) as compiler:
        if not bundle.manifest.members:
            return _of_one_network(bundle, options, compiler, features=features, trust_code=trust_code)

        from demur.bundle.ensemble import members_of

        of_member = partial(_of_one_network, options=options, compiler=compiler, features=True, trust_code=trust_code)
        members = [(member.manifest.preprocessing.normalise, of_member(member)) for member in members_of(bundle)]
        return EnsembleSampler(members, bundle.manifest.samples)


def measurer_for(
    sampler: SamplesArrays, manifest: Manifest, known: KnownData | None, *, takes_sharpness: bool
) -> "DeviceMeasurer | None":
    """What keeps all the work on a GPU, if that is where each of the sampler's networks is.

    Findings and masks are sampled there, and measured here.
    """
    samplers: list[Any] = [each for _, each in sampler.members] if isinstance(sampler, EnsembleSampler) else [sampler]
    if not manifest.as_task().is_one_class or not all("cuda" in each.engine.name for each in samplers):
        return None
    from demur.sampling.cuda import open_gpu
    from demur.sampling.measuring import DeviceMeasurer, Member, Recipe

    # An ensemble leaves all normalising to its members.
    scalings = [Preprocessing(**member["preprocessing"]) for member in manifest.members] or [manifest.preprocessing]
    members = [Member(each.sampler, own.mean, own.std, own.bgr) for each, own in zip(samplers, scalings, strict=True)]
    recipe = Recipe(
        input_shape=manifest.input_shape,
        samples=manifest.samples,
        classes=len(manifest.labels),
        activation=manifest.activation,
        single_output=manifest.architecture.single_output,
        views=manifest.views,
        known=known,
        takes_sharpness=takes_sharpness,
    )
    return DeviceMeasurer(members, recipe, open_gpu(str(members[0].sampler.device)))


def require_precision(bundle: Bundle, options: SamplerOptions) -> None:
    """Refuse tf32 and float16 where they cannot run, rather than answer at a precision that was not asked for."""
    manifest = bundle.manifest
    if manifest.precision not in ("tf32", "float16"):
        return
    architectures = [member["architecture"]["name"] for member in manifest.members] or [manifest.architecture.name]
    if ONNX in architectures:
        raise ModelError(
            f"Precision {manifest.precision} needs a CUDA device, but {bundle.name} came from an ONNX file and runs "
            "only on a CPU. Pass --precision float32 or int8."
        )
    if not wants_cuda(options.device):
        raise ModelError(
            f"Precision {manifest.precision} needs a CUDA device and Demur's torch extra. On a CPU, pass "
            "--precision float32. A certificate holds only at the precision at which it was made."
        )


def compiled(bundle: Bundle, *, trust_code: bool = False) -> Bundle:
    """The model with a fresh graph or, with a warning, with none if ONNX cannot express its network."""
    manifest = bundle.manifest
    if manifest.members:
        from demur.bundle.ensemble import members_of, pack

        graphs = [compiled(member, trust_code=trust_code).files.get("graph") for member in members_of(bundle)]
        return pack(bundle, "graphs", list(filter(None, graphs))) if all(graphs) else bundle.without("graphs")
    if manifest.architecture.name == ONNX:
        from demur.compiling.adopting import adopt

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


def _of_one_network(
    bundle: Bundle, options: SamplerOptions, compiler: _Compiler, *, features: bool, trust_code: bool
) -> SamplesArrays:
    manifest = bundle.manifest
    if manifest.architecture.name == ONNX:
        bundle, options = _ready_to_run(bundle, options, compiler)
    if manifest.precision == "int8":
        return _from_graph(bundle, _int8_engine(bundle, options), options)

    on_gpu = wants_cuda(options.device)
    if on_gpu or options.engine == "replicate":
        purpose = "Running on a GPU" if on_gpu else "--engine replicate"
    else:
        if "graph" not in bundle.files:
            purpose = f"{bundle.name} has no compiled graph. Serving it so, or adding one with `demur compile`,"
        elif (engine := open_graph(bundle, "graph", options.threads)).identity == manifest.network_identity:
            return _from_graph(bundle, engine, options)
        else:
            stale = file_name("graph", manifest.files["graph"])
            purpose = f"{stale} was compiled from other weights or settings than {bundle.name}'s, and `demur compile`"
        if graph := compiler.run(_new_graph, bundle, purpose, options.cache_dir, features, trust_code):
            return _from_graph(bundle, OnnxEngine(graph, options.threads), options)

    plan = _plan(bundle, purpose, features, trust_code)
    from demur.sampling.sampler import OnArrays

    traced = partial(compiler.run, plan.packed_split) if options.compile_apart else None
    sampler = plan.on_gpu(manifest.precision, options, traced) if on_gpu else plan.on_cpu(options, traced)
    return OnArrays(sampler, options.threads)


def _plan(bundle: Bundle, purpose: str, features: bool, trust_code: bool) -> "Plan":
    with needs_torch(purpose):
        from demur.sampling.loading import Plan

    manifest, build = bundle.manifest, partial(bundle.network, trust_code=trust_code)
    return Plan(build, manifest.input_shape, manifest.samples, manifest.seed, features)


def _new_graph(bundle: Bundle, purpose: str, cache_dir: Path | None, features: bool, trust_code: bool) -> bytes | None:
    """Bytes are all that comes back, so a server that has this run apart never imports torch."""
    manifest = bundle.manifest
    is_users_code = manifest.architecture.name.startswith("python:")  # which can change while the folder does not
    identity = None if is_users_code else manifest.network_identity
    return _plan(bundle, purpose, features, trust_code).graph(identity, cache_dir)


def _ready_to_run(bundle: Bundle, options: SamplerOptions, compiler: _Compiler) -> tuple[Bundle, SamplerOptions]:
    """A model that came as an ONNX file has no torch network to fall back on."""
    if options.device not in ("auto", "cpu") or options.engine != "split":
        raise ModelError(f"{bundle.name} came from an ONNX file, so it runs only on a CPU, with the default engine.")
    return bundle if has_current_graph(bundle) else compiler.run(compiled, bundle), replace(options, device="cpu")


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
