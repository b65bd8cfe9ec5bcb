"""Plots the daemon's own lag and staleness through an outage of the store, into docs/."""

import time

from benchmarks.rig import report
from tests.support.cli import Daemon
from tests.support.kafka.controller_logs import sidecar_config
from tests.support.machine import ROOT

PLOT = ROOT / "docs/internals/outage.png"
FROZEN_AT, THAWED_AT, END = 10, 30, 40


def store_outage(rig):
    cluster, samples = rig.cluster(controllers=1), []
    with (
        rig.store() as (store, relay),
        Daemon(rig.new_folder(), sidecar_config(cluster, cluster.node(1), store)) as daemon,
        cluster.churn(0.05),
    ):
        daemon.wait_synced()
        began = time.monotonic()
        while (now := time.monotonic() - began) < END:
            (relay.open.clear if FROZEN_AT <= now < THAWED_AT else relay.open.set)()
            values = {sample.name.removeprefix("logkeel_"): sample.value for sample in daemon.samples()}
            samples.append((now, values["durability_lag_seconds"], values["durability_lag_offsets"]))
            time.sleep(0.1)
    recovered = next(now for now, lag, _ in samples if now > THAWED_AT and lag < 1)
    report("lag is under 1 s again", f"{recovered - THAWED_AT:.1f} s after the store is back")
    _plot(*zip(*samples, strict=True))
    report("plot", PLOT.relative_to(ROOT))


def _plot(times, seconds, offsets):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    panels = figure.subplots(2, sharex=True)
    for panel, values, label in zip(
        panels, (seconds, offsets), ("lag, seconds", "lag, offsets"), strict=True
    ):
        panel.axvspan(FROZEN_AT, THAWED_AT, color="0.92", label="the store does not answer")
        panel.plot(times, values)
        panel.set_ylabel(label)
    panels[0].legend(loc="upper left")
    panels[1].set_xlabel("seconds")
    figure.savefig(PLOT, dpi=100, metadata={"Software": None})
