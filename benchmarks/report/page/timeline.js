// An episode as a bar on a time axis. Its x coordinates are seconds, and its height is 1.
const getTimeSpan = (episodes) => 1.02 * Math.max(...episodes.flatMap((e) => [e.elapsed, e.deadline]));
const formatRectangle = (left, right, top, bottom) => `M${left} ${top}H${right}V${bottom}H${left}Z`;

// Returns an SVG that spans `span` seconds, with one path for each kind of mark.
function createTimeline(episode, span) {
  const { deadline, elapsed } = episode;
  const pixel = span / 500; // roughly
  const paths = { budget: formatRectangle(0, deadline, 0.25, 0.9) };
  if (episode.entry.lateness > 0) paths.late = formatRectangle(deadline, elapsed, 0, 1);
  const addShape = (kind, shape) => { paths[kind] = (paths[kind] ?? "") + shape; };
  let start = 0;
  for (const turn of episode.turns) {
    const commandStart = turn.elapsed - (turn.tool_time ?? 0);
    const left = start + (turn.elapsed - start > 4 * pixel ? pixel : 0);
    addShape(getTurnKind(turn), formatRectangle(left, Math.max(commandStart, left + pixel), 0.25, 0.9));
    if (turn.tool_time) addShape(getTurnKind(turn), formatRectangle(commandStart, turn.elapsed, 0.47, 0.68));
    if (turn.cut_off) addShape("cut-off", `M${(start + commandStart) / 2} 0.25l${4 * pixel} -0.25h${-8 * pixel}Z`);
    start = turn.elapsed;
  }
  paths.deadline = `M${deadline} 0V1`;
  const attributes = { class: "timeline", viewBox: `0 0 ${span} 1`, preserveAspectRatio: "none", "aria-hidden": true };
  return createSvgElement("svg", attributes,
    ...Object.entries(paths).map(([kind, d]) => createSvgElement("path", { class: kind, d })));
}

function createTimeAxis(span) {
  const magnitude = 10 ** Math.floor(Math.log10(span / 2));
  const step = magnitude * [0.5, 1, 2, 5].find((factor) => span / (factor * magnitude) < 7);
  const ticks = Array.from({ length: Math.ceil((0.93 * span) / step) }, (_, tickIndex) => tickIndex * step);
  return createElement("div", { className: "axis" }, ...ticks.map((seconds) =>
    createElement("small", { style: `left: ${(100 * seconds) / span}%` }, `${+seconds.toPrecision(3)} s`)));
}
