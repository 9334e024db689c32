"""Figure 1c of Lambert, Guyon and Ibrahim, in shape. The two layouts are our own."""

from itertools import combinations

from anabranch import load_network, load_pipeline, testbed

SPLIT, COUNT = 0.959, 1.309
WORD_COUNT = {
    "sentences": {"record_size": "96 kB"},
    "split": {"inputs": ["sentences"], "replicas": 4, "selectivity": SPLIT},
    "count": {
        "inputs": [{"from": "split", "grouping": "key"}],
        "replicas": 5,
        "selectivity": COUNT,
    },
    "files": {"inputs": [{"from": "count", "grouping": "local"}], "replicas": 5},
}
WORKERS = [f"w{number}" for number in range(1, 6)]
PLACEMENT = {
    "sentences": {"w1": 1},
    "split": dict.fromkeys(WORKERS[1:], 1),
    "count": dict.fromkeys(WORKERS, 1),
    "files": dict.fromkeys(WORKERS, 1),
}
LAYOUTS = {
    "layout 1": [50, 200, 100, 150, 100, 200, 50, 150, 100, 200],
    "layout 2": [100, 75, 200, 150, 50, 100, 200, 50, 150, 100],
}
MBPS = range(40, 441, 40)


def network_of(bandwidths):
    pairs = zip(combinations(WORKERS, 2), bandwidths, strict=True)
    links = [{"between": list(pair), "bandwidth": f"{mbps} Mbit/s"} for pair, mbps in pairs]
    return load_network({"nodes": {name: {"slots": 3} for name in WORKERS}, "links": links})


def draw(path):
    import matplotlib.pyplot as plt

    pipeline = load_pipeline({"operators": WORD_COUNT})
    figure, panel = plt.subplots(figsize=(6.4, 4), layout="constrained")
    panel.axline((0, 0), slope=SPLIT * COUNT, color="grey", label=f"input x {SPLIT} x {COUNT}")
    for (name, bandwidths), marker in zip(LAYOUTS.items(), "os", strict=True):
        rates = [mbps * 1e6 for mbps in MBPS]
        result = testbed(pipeline, network_of(bandwidths), plan=PLACEMENT, rates=rates, scale=0.5)
        outputs = [trial.output_bps / 1e6 for trial in result.trials[: len(MBPS)]]
        predicted, measured = result.predicted_mst_bps / 1e6, result.measured_mst_bps / 1e6
        [line] = panel.plot(MBPS, outputs, marker=marker, label=name)
        panel.axvline(predicted, color=line.get_color(), linestyle=":", label="its predicted MST")
        print(f"{name}: predicted {predicted:.0f} Mbit/s, measured {measured:.0f}")
    panel.set(xlabel="input (Mbit/s)", ylabel="output (Mbit/s)", xlim=(0, None), ylim=(0, None))
    panel.grid(alpha=0.3)
    panel.legend()
    figure.savefig(path, dpi=100)
