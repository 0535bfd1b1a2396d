// The index of all episodes, and the loading of one. An entry is an episode's row in the index.
const index = JSON.parse(getElement("index").textContent);
const allEntries = index.episodes.map(([series, budget, seed, ending, score, filler, lateness], id) =>
  ({ id, series, budget, seed, ending, score, filler, lateness }));

const formatEntry = ({ series, budget, seed }) =>
  `${index.series[series].label}, ${roundNumber(budget)} s, seed ${seed}`;
const formatLateness = (seconds) => seconds > 0 && `${+seconds.toPrecision(3)} s late`;

function createSeriesKey(entry) {
  return createElement("i", { className: "key", style: `background: ${index.series[entry.series].colour}` });
}

// Returns the entry's record in the log, with the entry, its deadline, and any abandoned turn.
async function loadEpisode(entry) {
  const bytes = Uint8Array.fromBase64(getElement(`chunk-${Math.floor(entry.id / index.chunkSize)}`).textContent);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const episode = (await new Response(stream).json())[entry.id % index.chunkSize];
  if (episode.abandoned_turn) episode.turns.push({ ...episode.abandoned_turn, outcome: "abandoned" });
  return { ...episode, entry, deadline: episode.deadline_changes?.at(-1)?.[1] ?? episode.budget };
}

// Returns the CSS class of a turn. Format 1 has no `work`, and there the outcome alone decides.
function getTurnKind({ outcome, filler, work }) {
  if (["quit", "abandoned"].includes(outcome)) return outcome;
  if (filler) return ["new", "clock"].includes(outcome) ? "revisit" : outcome;
  return outcome === "clock" || (work === undefined && outcome !== "new") ? outcome : "progress";
}
