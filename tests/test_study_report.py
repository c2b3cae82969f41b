"""report.html at 1,000 scans, in a browser that has no network."""

import html
import json
import os
import re
import shutil
import subprocess

import exports
import pytest

import retina_jax
from retina_jax.analysis.report import render_report

PROBE = """<script>addEventListener("load", async () => {
  const shown = n => [...body.rows].filter(r => !r.hidden).map(r => r.cells[n].textContent);
  const column = headings.findIndex(heading => heading.textContent === "C0, µm");
  const seen = { states: shown(1) };
  headings[column].click();
  seen.up = shown(column);
  headings[column].click();
  seen.down = shown(column);
  const filter = document.getElementById("filter");
  filter.value = "EYE999<";
  filter.dispatchEvent(new Event("input"));
  seen.filtered = shown(0);
  const card = document.querySelector("article:not([hidden])");
  const images = [...card.querySelectorAll("img")];
  await Promise.all(images.map(image => new Promise(done => {
    image.onload = image.onerror = done;
    image.loading = "eager";
    if (image.complete) done();
  })));
  seen.widths = images.map(image => image.naturalWidth);
  seen.parts = ["meter", "svg text", "b"].map(part => card.querySelectorAll(part).length);
  document.body.innerHTML = "<pre></pre>";
  document.querySelector("pre").textContent = JSON.stringify(seen);
});</script>"""


def test_it_sorts_filters_and_shows_its_pictures(tmp_path, scan):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    exports.vol(tmp_path / "a.vol", scan.volume.voxels, scan.volume.spacing_um)
    retina_jax.analyze(tmp_path / "a.vol", output=tmp_path)
    record = json.loads(next(tmp_path.glob(".*/*.json")).read_text())
    record["cells"].pop("review", None)
    changes = [
        {"path": f"eye{n}<b>", "series_index": None, "C0_um": n * 7 % 1000} for n in range(1000)
    ]
    changes[500]["review"], changes[700]["status"] = "Look.", "error"
    records = [record | {"cells": record["cells"] | change} for change in changes]
    run = json.loads((tmp_path / "run.json").read_text())
    page = render_report(tmp_path, records, run, ["AMD", "DME", "NORMAL"], [])
    report = tmp_path / "report.html"
    assert "http" not in page.replace("http-equiv", "")
    report.write_text(page + PROBE, encoding="utf-8")
    quiet = "gpu", "quic", "background-networking", "component-update", "sync"
    flags = ["--headless", "--no-first-run", "--virtual-time-budget=20000", "--dump-dom"]
    flags += [f"--disable-{name}" for name in quiet]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = browser, *flags, f"--user-data-dir={tmp_path}/profile", report.as_uri()
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search("<pre>({.*)</pre>", dom)[1]))
    assert seen["states"] == ["error", "review"] + ["ok"] * 998
    assert seen["up"] == seen["down"][::-1] == list(map(str, range(1000)))
    assert (seen["filtered"], seen["widths"]) == (["eye999<b>"], [480, 140])
    assert seen["parts"] == [3, 13, 0]
