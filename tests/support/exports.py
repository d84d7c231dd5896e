"""Exporting a network takes seconds, however small it is. Tests that are not about its graph do without."""

from demur.runtime.options import SamplerOptions


def skip_exports(monkeypatch):
    """New models get no graph, and commands run the torch network itself."""
    for compiled in ("demur.bundle.engines.compiled", "support.compiled"):
        monkeypatch.setattr(compiled, lambda bundle, **_: bundle)
    monkeypatch.setattr(
        "demur.cli.options.sampler_options", lambda device, *_: SamplerOptions(device=device, engine="replicate")
    )
