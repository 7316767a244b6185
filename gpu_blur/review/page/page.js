"use strict";
// Names reach the page only through textContent and attributes, never as markup.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const slider = byId("threshold");
const viewer = byId("viewer");
const BORDERLINE = 18;
const BANDS = 5;
const FOLDERS_AT_FIRST = 15;
const MARK_KEYS = { s: "sharp", b: "blurred", u: undefined };

const number = (value) => value.toLocaleString("en");
const sum = (values) => values.reduce((a, b) => a + b, 0);
const threshold = () => Number(slider.value);
const above = (histogram) => sum(histogram.slice(Math.round(threshold() * 100) + 1));
const nameOf = (picture) => picture.path + (picture.member === null ? "" : ` :: ${picture.member}`);
const keyOf = (picture) => JSON.stringify([picture.path, picture.member]);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const storageKey = `gpu_blur marks ${data.out}`;
let marks = new Map();
try {
  marks = new Map(JSON.parse(localStorage.getItem(storageKey)));
} catch {
  // Without storage, marks last until the page is closed.
}
const verdict = (picture) =>
  marks.get(keyOf(picture)) ?? (picture.score > threshold() ? "blurred" : "sharp");

let shown = [];
let current = null;
let showsAllFolders = false;

for (const picture of data.pictures) {
  const label = (picture.member ?? picture.path).split("/").pop();
  picture.card = element(
    "button",
    { title: nameOf(picture) },
    element("img", { src: picture.preview, alt: "" }),
    element("p", {}, element("b", {}, picture.score.toFixed(3)), element("span", {}, label)),
  );
  picture.card.onclick = () => enlarge(picture);
  picture.card.onfocus = () => (current = picture);
  picture.card.onmousemove = () => picture.card.focus({ preventScroll: true });
}

const tallest = Math.log1p(Math.max(...data.histogram, 1));
const bars = data.histogram.slice(1).map((count, bin) => {
  const total = count + (bin ? 0 : data.histogram[0]);
  const bar = element("div", { title: `${number(total)} up to ${(bin + 1) / 100}` });
  bar.style.height = `${Math.min((100 * Math.log1p(total)) / tallest, 100)}%`;
  return bar;
});

function layOutGalleries() {
  const distance = (picture) => Math.abs(picture.score - threshold());
  const byScore = (a, b) => a.score - b.score;
  const nearest = [...data.pictures].sort((a, b) => distance(a) - distance(b));
  shown = nearest.splice(0, BORDERLINE).sort(byScore);
  byId("borderline").replaceChildren(...shown.map((picture) => picture.card));
  byId("bands").replaceChildren();
  for (let band = BANDS - 1; band >= 0; band--) {
    const own = nearest.filter((p) => Math.min(Math.floor(p.score * BANDS), BANDS - 1) === band);
    if (!own.length) continue;
    shown.push(...own.sort(byScore).reverse());
    const width = 100 / BANDS;
    const total = sum(data.histogram.slice(band && band * width + 1, (band + 1) * width + 1));
    const note = element("small", {}, `${number(own.length)} of ${number(total)}`);
    byId("bands").append(
      element("h2", {}, `Scores from ${band / BANDS} to ${(band + 1) / BANDS}`, note),
      element("div", { className: "gallery" }, ...own.map((picture) => picture.card)),
    );
  }
}

function showFolders() {
  const folders = data.folders
    .map(([name, histogram]) => ({ name, total: sum(histogram), blurred: above(histogram) }))
    .sort((a, b) => b.blurred / b.total - a.blurred / a.total || b.total - a.total);
  const rows = folders.slice(0, showsAllFolders ? undefined : FOLDERS_AT_FIRST).map((folder) => {
    const share = `${((100 * folder.blurred) / folder.total).toFixed(1)}%`;
    const bar = element("div", { className: "bar" });
    bar.style.width = share;
    const cells = [number(folder.total), number(folder.blurred), share, bar];
    const name = element("td", { className: "name" }, folder.name);
    return element("tr", {}, name, ...cells.map((cell) => element("td", {}, cell)));
  });
  byId("folders").replaceChildren(...rows);
  byId("all-folders").hidden = rows.length === folders.length;
}

function showVerdicts() {
  let blurred = above(data.histogram);
  for (const picture of data.pictures) {
    const mark = marks.get(keyOf(picture));
    picture.card.className = `card ${verdict(picture)}`;
    if (mark) picture.card.dataset.mark = mark;
    else delete picture.card.dataset.mark;
    blurred += (verdict(picture) === "blurred") - (picture.score > threshold());
  }
  bars.forEach((bar, bin) => (bar.className = bin < Math.round(threshold() * 100) ? "sharp" : "blurred"));
  byId("threshold-value").textContent = threshold().toFixed(2);
  byId("blurred-count").textContent = number(blurred);
  byId("sharp-count").textContent = number(sum(data.histogram) - blurred);
  byId("command").textContent =
    `${data.command} --threshold ${threshold()}` + (marks.size ? " --marks marks.csv" : "");
  byId("download").disabled = !marks.size;
  byId("download").textContent = marks.size ? `Download marks (${marks.size})` : "Download marks";
}

function enlarge(picture) {
  current = picture;
  byId("large").src = picture.preview;
  byId("map").src = picture.map;
  byId("crop").src = picture.crop;
  byId("frame").style.setProperty("--aspect", picture.size[0] / picture.size[1]);
  byId("viewer-score").textContent = `${picture.score.toFixed(3)} ${verdict(picture)}`;
  byId("viewer-score").className = verdict(picture);
  byId("viewer-size").textContent = `${picture.size.join(" × ")} px`;
  byId("viewer-name").textContent = nameOf(picture);
  byId("crop-note").textContent = `The sharpest detail, at ${picture.cropScale}%`;
  for (const button of viewer.querySelectorAll("[data-key=s], [data-key=b]")) {
    button.ariaPressed = marks.get(keyOf(picture)) === MARK_KEYS[button.dataset.key];
  }
  if (!viewer.open) viewer.showModal();
}

function mark(picture, label) {
  if (label) marks.set(keyOf(picture), label);
  else marks.delete(keyOf(picture));
  try {
    localStorage.setItem(storageKey, JSON.stringify([...marks]));
  } catch {
    // as above
  }
  showVerdicts();
}

function act(key) {
  const step = { arrowleft: -1, arrowright: 1 }[key];
  if (key === "escape") viewer.close();
  else if (key === "m") byId("show-map").click();
  else if (current && key in MARK_KEYS) mark(current, MARK_KEYS[key]);
  else if (current && step) current = shown[shown.indexOf(current) + step] ?? current;
  else return false;
  if (viewer.open) enlarge(current);
  else current?.card.focus({ preventScroll: !step });
  return true;
}

function downloadMarks() {
  // The apostrophe keeps a spreadsheet from running a name; gpu-blur takes it off again.
  const cell = (text) => `"${(text ?? "").replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
  const rows = [...marks].map(([key, label]) => [...JSON.parse(key), label].map(cell).join(","));
  const file = new Blob([["path,member,label", ...rows, ""].join("\r\n")], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "marks.csv" }).click();
}

function warn(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: false });
}

document.onkeydown = (event) => {
  const movesSlider = event.target === slider && event.key.startsWith("Arrow");
  if (event.ctrlKey || event.metaKey || event.altKey || movesSlider) return;
  if (act(event.key.toLowerCase())) event.preventDefault();
};
for (const button of viewer.querySelectorAll("[data-key]")) button.onclick = () => act(button.dataset.key);
byId("show-map").onchange = (event) => (byId("map").hidden = !event.target.checked);
byId("download").onclick = downloadMarks;
byId("copy").onclick = () => {
  getSelection().selectAllChildren(byId("command"));
  navigator.clipboard?.writeText(byId("command").textContent);
};
byId("all-folders").onclick = () => {
  showsAllFolders = true;
  showFolders();
};
slider.oninput = () => {
  layOutGalleries();
  showVerdicts();
  showFolders();
};

byId("out").textContent = data.out;
byId("unjudged-count").textContent = number(data.unjudged);
byId("histogram").append(...bars);
byId("failures").hidden = !data.causes.length;
for (const cause of data.causes) {
  const examples = cause.examples.map((name) => element("div", { className: "muted name" }, name));
  const cells = [[cause.error, ...examples], [cause.status], [number(cause.images)]];
  byId("causes").append(element("tr", {}, ...cells.map((parts) => element("td", {}, ...parts))));
}
if (data.folderCount > data.folders.length) {
  byId("folder-note").textContent = `the ${number(data.folders.length)} largest of ${number(data.folderCount)}`;
}
if (data.unfinished) warn("unfinished", `These figures are partial: ${data.unfinished}`);
if (data.picturesMissing) {
  warn("missing", `${data.picturesMissing} sampled pictures are not shown: they changed since scoring, or could not be read within --picture-seconds.`);
}
slider.value = data.threshold;
slider.oninput();
