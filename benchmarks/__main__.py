"""Everything side by side in one run: `make bench`. It prints Markdown and redraws the README's chart."""

import time
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import footprint, growth, in_process, over_http, tasks
from benchmarks.timing import Timing, hardware, short

CHART = Path("docs/images/speed.png")
LEFT_OUT = (in_process.TUNED, in_process.INT8)
COLOURS = {in_process.DEMUR: "#0072b2", in_process.FLOOR: "#cccccc", in_process.EAGER: "#cccccc"}


def draw_chart(results: dict[str, dict[str, Timing]]) -> None:
    figure = Figure(figsize=(10, 2.9), layout="constrained")
    panels = figure.subplots(1, len(results), sharey=True, sharex=True)
    for axes, (network, timings) in zip(panels, results.items(), strict=True):
        shown = {name: timing.ms for name, timing in timings.items() if name not in LEFT_OUT}
        colours = [COLOURS.get(name, "#777777") for name in shown]
        axes.bar_label(axes.barh(list(shown), list(shown.values()), color=colours), fmt=short, padding=3, fontsize=9)
        axes.set(title=network, xscale="log", xlim=(0.05, 30_000))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel("Milliseconds for one image: T = 50 samples, or one plain pass (log scale)", fontsize=10)
    figure.savefig(CHART, dpi=130)


if __name__ == "__main__":
    began = time.perf_counter()
    print(hardware())
    draw_chart(in_process.main())
    growth.main()
    tasks.main()
    over_http.main()
    footprint.main()
    print(f"\nThe run took {(time.perf_counter() - began) / 60:.0f} minutes.")
