// The address holds the whole view: `#SECTION?NAME=VALUE&...`. So a link and Back both restore it.
function readView() {
  const [section, query] = location.hash.slice(1).split("?");
  return { ...Object.fromEntries(new URLSearchParams(query)), section };
}

// Adds a history entry for the current view with `changes`. An empty value is left out.
function changeView(changes) {
  const { section, ...parameters } = { ...readView(), section: "episodes", ...changes };
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value !== ""));
  const hash = `#${section}${query.size ? `?${query}` : ""}`;
  if (hash !== location.hash) history.pushState(null, "", hash);
  return renderView(readView());
}

function focusSection(id) {
  getElement(id)?.focus({ preventScroll: true });
  getElement(id)?.scrollIntoView();
}

async function restoreView() {
  const view = readView();
  await renderView(view);
  focusSection(view.section);
  if (view.section === "episodes" && view.episode) revealTimelines();
}

// A link to a section keeps the episodes that are open.
for (const link of document.querySelectorAll("a[href^='#']:not([href*='?'])")) {
  link.onclick = (event) => {
    event.preventDefault();
    changeView({ section: link.hash.slice(1) });
    focusSection(link.hash.slice(1));
  };
}
addEventListener("popstate", restoreView);
