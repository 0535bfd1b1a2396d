// One episode, or two side by side: timelines on one axis, and transcripts aligned by turn.
const formatValues = (kind, values = {}) => Object.entries(values).map(([name, value]) =>
  `${kind} ${name} = ${value === null ? "none" : +value.toPrecision(4)}`);
const normaliseCommand = (turn) => turn?.action.trim().toLowerCase().replace(/\s+/g, " ");

function showEpisodes(episodes) {
  const span = getTimeSpan(episodes);
  const turnCount = Math.max(...episodes.map(({ turns }) => turns.length));
  const turnRows = Array.from({ length: turnCount }, (_, turnIndex) => episodes.map(({ turns }) => turns[turnIndex]));
  const rows = turnRows.map((turns, turnIndex) =>
    createRow(turns.map((turn, side) => createTurn(turn, turnIndex, episodes[side]))));
  const transcript = getElement("transcript");
  const scrollToTurn = (turnIndex) => { transcript.scrollTop = rows.at(turnIndex)?.offsetTop ?? 0; };

  getElement("timelines").replaceChildren(
    ...episodes.map((episode) => createSummary(episode, span, scrollToTurn)), createTimeAxis(span));
  const openings = episodes.map((episode) => createElement("div", { className: "turn" },
    episodes.length > 1 && createElement("h3", {}, formatEntry(episode.entry)),
    createElement("pre", {}, episode.opening)));
  transcript.replaceChildren(createRow(openings), ...rows);
  transcript.scrollTop = 0;

  const differenceIndex = turnRows.findIndex((turns) => new Set(turns.map(normaliseCommand)).size > 1);
  const hasDifference = differenceIndex >= 0;
  Object.assign(getElement("first-difference"), {
    hidden: episodes.length < 2,
    disabled: !hasDifference,
    textContent: hasDifference ? `First difference: turn ${differenceIndex + 1}` : "The commands are the same",
    onclick: () => scrollToTurn(differenceIndex),
  });
  if (hasDifference) markDifference(episodes, differenceIndex, rows[differenceIndex]);
}

function markDifference(episodes, turnIndex, row) {
  row.prepend(createElement("b", { className: "difference" }, "First difference"));
  document.querySelectorAll("#timelines svg").forEach((timeline, side) => {
    const start = episodes[side].turns[turnIndex - 1]?.elapsed ?? 0;
    timeline.append(createSvgElement("path", { class: "difference", d: `M${start} 0V1` }));
  });
}

// In a narrow window they are below the list.
const revealTimelines = () => getElement("timelines").scrollIntoView({ block: "nearest" });
const createRow = (cells) => createElement("div", { className: "turns" }, ...cells);

function createSummary(episode, span, scrollToTurn) {
  const { entry, deadline } = episode;
  const scores = episode.score_withheld ? [`score withheld, since ${episode.score_withheld}`] : [
    `score ${roundNumber(entry.score)} at the deadline`,
    `${roundNumber(episode.score)} of ${episode.max_score} at the end`];
  const facts = joinFacts(
    `${roundNumber(episode.elapsed)} s of ${roundNumber(deadline)} s`,
    deadline !== episode.budget && `deadline moved from ${roundNumber(episode.budget)} s`,
    formatLateness(entry.lateness), ...scores,
    `ended by ${episode.end_reason}`, episode.end_detail, episode.error, episode.grade?.message,
    ...formatValues("reward term", episode.reward_terms), ...formatValues("metric", episode.metrics));
  const timeline = createTimeline(episode, span);
  timeline.onclick = ({ clientX }) => {
    const { left, width } = timeline.getBoundingClientRect();
    scrollToTurn(episode.turns.findIndex((turn) => turn.elapsed >= ((clientX - left) / width) * span));
  };
  return createElement("div", {},
    createElement("h3", {}, createSeriesKey(entry), formatEntry(entry)),
    createElement("p", { className: "note" }, facts), timeline);
}

function createTurn(turn, turnIndex, episode) {
  if (!turn) return createElement("div");
  const toolTime = roundNumber(turn.tool_time ?? 0);
  const facts = joinFacts(`turn ${turnIndex + 1}`, `${roundNumber(turn.elapsed)} s`, turn.outcome,
    turn.filler && "filler", toolTime && `${toolTime} s in the command`,
    turn.retries && `${turn.retries} retries`, turn.inserted_text && "thinking closed", turn.parse_error);
  const marks = [formatLateness(+(turn.elapsed - episode.deadline).toFixed(6)), turn.cut_off && "reply cut off"];
  return createElement("div", { className: `turn ${getTurnKind(turn)}` },
    createElement("small", {}, facts),
    ...marks.map((text) => text && createElement("mark", {}, text)),
    turn.reasoning && createElement("details", {}, createElement("summary", {}, "Thinking"),
      createElement("pre", { className: "raw" }, turn.reasoning)),
    createElement("pre", { className: "raw" }, turn.raw),
    createElement("pre", { className: "action" }, `> ${turn.action}`),
    createElement("pre", {}, turn.text));
}
