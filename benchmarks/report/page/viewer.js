// The list of episodes, its filters, and the choice of those to show.
const PAGE_SIZE = 12;
const FILTERS = ["series", "budget", "seed", "ending"];
const MAX_COMPARE_OPTIONS = 200;
const sortedEntries = allEntries.toSorted((a, b) => a.seed - b.seed || a.budget - b.budget || a.series - b.series);
const rendered = { renderId: 0, page: 0, pageCount: 1, listKey: null, detailKey: null, first: null };
const findEntry = (id) => (/^\d+$/.test(id) ? allEntries[+id] : undefined);

function listMatches(view) {
  const filters = FILTERS.filter((name) => view[name]);
  const matches = sortedEntries.filter((entry) => filters.every((name) => String(entry[name]) === view[name]));
  return view.order ? matches.sort((a, b) => b[view.order] - a[view.order]) : matches;
}

async function renderView(view) {
  const renderId = ++rendered.renderId;
  const matches = listMatches(view);
  rendered.pageCount = Math.max(Math.ceil(matches.length / PAGE_SIZE), 1);
  rendered.page = Math.min(Math.max(Math.trunc(view.page) || 0, 0), rendered.pageCount - 1);
  const pageStart = rendered.page * PAGE_SIZE;
  const listed = matches.slice(pageStart, pageStart + PAGE_SIZE);
  const first = findEntry(view.episode) ?? listed[0];
  const shown = first ? [first, findEntry(view.compare)].filter(Boolean) : [];
  const [listedEpisodes, shownEpisodes] = await Promise.all(
    [listed, shown].map((entries) => Promise.all(entries.map(loadEpisode))));
  if (renderId !== rendered.renderId) return;

  for (const name of [...FILTERS, "order"]) getElement(name).value = view[name] ?? "";
  getElement("position").textContent =
    matches.length ? `${pageStart + 1} to ${pageStart + listed.length} of ${matches.length}` : "none";
  getElement("previous").disabled = rendered.page === 0;
  getElement("next").disabled = rendered.page === rendered.pageCount - 1;
  getElement("detail").hidden = !first;
  // What has not changed is left in place, so that it keeps its focus and scroll position.
  const [listKey, detailKey] = [listed, shown].map((entries) => entries.map(({ id }) => id).join());
  if (listKey !== rendered.listKey) renderList(listedEpisodes);
  if (detailKey !== rendered.detailKey && first) {
    showEpisodes(shownEpisodes);
    renderCompareOptions(...shown);
  }
  Object.assign(rendered, { listKey, detailKey, first });
  listed.forEach((entry, itemIndex) => {
    const [openButton, compareButton] = getElement("list").children[itemIndex].children;
    openButton.ariaCurrent = entry === shown[0] ? "true" : null;
    compareButton.ariaPressed = entry === shown[1];
  });
}

function renderList(episodes) {
  const span = getTimeSpan(episodes);
  getElement("list").replaceChildren(...episodes.map((episode) => {
    const { entry } = episode;
    const facts = joinFacts(formatEntry(entry),
      entry.score !== null && `score ${roundNumber(entry.score)} · ${Math.round(entry.filler * 100)}% filler`,
      entry.ending);
    const lateness = formatLateness(entry.lateness);
    const openEpisode = async () => {
      await changeView({ episode: entry.id });
      revealTimelines();
    };
    const toggleComparison = async () => {
      await changeView({ episode: rendered.first.id, compare: findEntry(readView().compare) === entry ? "" : entry.id });
      revealTimelines();
    };
    return createElement("li", {},
      createElement("button", { className: "open", onclick: openEpisode }, createSeriesKey(entry), facts,
        lateness && createElement("mark", {}, lateness), createTimeline(episode, span)),
      createElement("button", { className: "compare", ariaLabel: `Compare with ${formatEntry(entry)}`, onclick: toggleComparison }, "Compare"));
  }));
}

// Offers the other episodes on the seed of `first`.
function renderCompareOptions(first, second) {
  const sameSeed = sortedEntries.filter((entry) => entry.seed === first.seed && entry !== first);
  const entries = new Set([...sameSeed.slice(0, MAX_COMPARE_OPTIONS), second].filter(Boolean));
  getElement("compare").replaceChildren(new Option("none", ""),
    ...entries.values().map((entry) => new Option(formatEntry(entry), entry.id, false, entry === second)));
}

function turnPage(offset) {
  const page = Math.min(Math.max(rendered.page + offset, 0), rendered.pageCount - 1);
  changeView({ page: page || "", episode: "" });
}

const OPTION_LABELS = {
  series: (value) => index.series[value].label,
  budget: (value) => `${roundNumber(value)} s`,
  ending: (value) => value,
};
for (const [name, formatLabel] of Object.entries(OPTION_LABELS)) {
  const values = [...new Set(allEntries.map((entry) => entry[name]))].sort((a, b) => (a > b ? 1 : -1));
  getElement(name).append(new Option("any", ""), ...values.map((value) => new Option(formatLabel(value), value)));
}
for (const name of [...FILTERS, "order"]) {
  getElement(name).onchange = ({ target }) => changeView({ [name]: target.value.trim(), page: "", episode: "" });
}
getElement("compare").onchange = ({ target }) => changeView({ episode: rendered.first.id, compare: target.value });
getElement("previous").onclick = () => turnPage(-1);
getElement("next").onclick = () => turnPage(1);
restoreView();
