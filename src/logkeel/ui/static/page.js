// Conveniences only: every view works without this file.
"use strict";

// A cookie holds the token by now, so the address can be bookmarked or shared without it.
const here = new URL(location);
if (here.searchParams.has("token")) {
  here.searchParams.delete("token");
  history.replaceState(null, "", here);
}

for (const button of document.querySelectorAll(".command button")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const code = button.parentElement.querySelector("code");
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // Browsers keep the clipboard from plain HTTP, except on loopback.
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
  });
}

const chart = document.getElementById("chart");
if (chart) {
  const brush = document.getElementById("brush");
  const start = Number(chart.dataset.start), end = Number(chart.dataset.end);
  let anchor = null, dragged = false;
  const place = (event) => {
    const box = chart.getBoundingClientRect();
    return Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1);
  };
  const span = (event) => [anchor, place(event)].sort((a, b) => a - b);
  const drop = () => {
    anchor = null;
    brush.setAttribute("width", 0);
  };
  chart.addEventListener("dragstart", (event) => event.preventDefault());
  chart.addEventListener("click", (event) => dragged && event.detail && event.preventDefault());
  chart.addEventListener("pointerdown", (event) => {
    if (event.button === 0) [anchor, dragged] = [place(event), false];
  });
  addEventListener("pointercancel", drop);
  addEventListener("pointermove", (event) => {
    if (anchor === null) return;
    const [left, right] = span(event);
    dragged ||= right - left > 0.01;
    brush.setAttribute("x", `${100 * left}%`);
    brush.setAttribute("width", `${100 * (right - left)}%`);
  });
  addEventListener("pointerup", (event) => {
    if (anchor !== null && dragged) {
      const [since, until] = span(event).map((share) => new Date(start + share * (end - start)).toISOString());
      for (const name of ["page", "pick"]) here.searchParams.delete(name);
      here.searchParams.set("since", since);
      here.searchParams.set("until", until);
      here.hash = "";
      location.assign(here);
    }
    drop();
  });
}
