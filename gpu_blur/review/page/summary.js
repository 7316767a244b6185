// The counts, the commands and the tables. Every one of them includes the marks.
const FOLDERS_AT_FIRST = 15;
let showsAllFolders = false;

function countsOf(histogram, moves) {
  const first = firstBlurredBin();
  const [broken, unjudged] = histogram;
  const counts = { broken, unjudged, sharp: sum(histogram.slice(SCORED, first)), blurred: sum(histogram.slice(first)) };
  for (const [, bin, label, count] of moves) {
    counts[verdictOfBin(bin)] -= count;
    counts[label] += count;
  }
  return counts;
}

function drawHistogram() {
  const heights = Array(100).fill(0);
  data.thresholds.forEach((top, index) => {
    heights[Math.max(Math.ceil(top * 100 - 1e-9) - 1, 0)] += data.histogram[SCORED + index];
  });
  const tallest = Math.log1p(Math.max(...heights, 1));
  for (const [index, count] of heights.entries()) {
    const bar = element("div", { title: `${number(count)} up to ${(index + 1) / 100}` });
    bar.style.height = `${(100 * Math.log1p(count)) / tallest}%`;
    byId("histogram").append(bar);
  }
}

function showCommands() {
  const marks = source.marksFile();
  for (const command of ["filter", "quarantine"]) {
    const words = ["gpu-blur", command, data.out, "--to", byId(`${command}-to`).value];
    words.push("--threshold", String(state.threshold), ...(marks ? ["--marks", marks] : []));
    byId(`${command}-command`).textContent = words.map(quoted).join(" ");
  }
  byId("downloads-row").hidden = byId("download").hidden = !(isSample && marks);
}

function showFolders() {
  if (!byId("by-folder").open) return;
  const moves = Map.groupBy(state.moves, ([folder]) => folder);
  const folders = data.folders
    .map(([name, histogram]) => ({ name, ...countsOf(histogram, moves.get(name) ?? []) }))
    .map((own) => ({ ...own, judged: own.sharp + own.blurred }))
    .filter((own) => own.judged)
    .sort((a, b) => b.blurred / b.judged - a.blurred / a.judged || b.judged - a.judged);
  const rows = folders.slice(0, showsAllFolders ? undefined : FOLDERS_AT_FIRST).map((own) => {
    const name = element("button", { className: "name", onclick: () => narrow({ folder: own.name }) }, own.name);
    const cells = [name, number(own.judged), number(own.blurred), `${((100 * own.blurred) / own.judged).toFixed(1)}%`];
    return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  });
  byId("folders").replaceChildren(...rows);
  byId("all-folders").hidden = rows.length === folders.length;
}

function showCauses() {
  const rest = isSample ? "`gpu-blur review` and `gpu-blur export` show all" : "choose the status above the pictures to see all";
  for (const cause of data.causes) {
    const more = cause.images - cause.examples.length;
    const names = [...cause.examples, ...(more ? [`and ${number(more)} more; ${rest}`] : [])];
    const title = element("summary", {}, `${number(cause.images)} ${cause.status}: ${cause.error}`);
    byId("causes").append(element("details", {}, title, ...names.map((name) => element("div", { className: "muted" }, name))));
  }
  if (data.causeCount > data.causes.length) byId("causes").append(`and ${number(data.causeCount - data.causes.length)} more causes; ${rest}`);
  byId("failures").hidden = !data.causes.length;
}

function showWhatIsLeftOut(counts) {
  const shown = data.cards.filter((card) => card.preview);
  const blurred = shown.filter((card) => verdictOf(card) === "blurred").length;
  const missing = data.picturesMissing ? ` ${data.picturesMissing} more were chosen, but had changed or were not read within --picture-seconds.` : "";
  const text =
    `This report shows ${number(blurred)} of the ${number(counts.blurred)} blurred images, and ${number(shown.length - blurred)} of the ` +
    `${number(counts.sharp)} sharp ones.${missing} To see all: gpu-blur review ${quoted(data.out)}`;
  warn("left-out", shown.length < counts.sharp + counts.blurred && text);
}

function showSummary() {
  const counts = countsOf(data.histogram, state.moves);
  const shown = { ...counts, unjudged: counts.unjudged + counts.broken, mark: state.marks };
  for (const name of ["sharp", "blurred", "unjudged", "mark"]) byId(`${name}-count`).textContent = number(shown[name]);
  byId("fates").textContent =
    `filter keeps ${number(counts.sharp + counts.unjudged)} images and leaves out ${number(counts.blurred + counts.broken)}. ` +
    "quarantine shows its plan, and moves only if you add --yes.";
  byId("threshold").value = byId("threshold-value").textContent = state.threshold;
  byId("histogram").childNodes.forEach((bar, index) => (bar.className = (index + 0.5) / 100 < state.threshold ? "sharp" : "blurred"));
  showCommands();
  showFolders();
  if (isSample) showWhatIsLeftOut(counts);
}
