// Ties the parts to the keyboard, the mouse and the address, which keeps the settings over a reload.
const form = byId("query");
const slider = byId("threshold");
const MANY = 1000; // marks at once, which are confirmed first
let pending = Promise.resolve();
let typing;

// In order, so that a mark never overtakes the step that chose its image.
function later(action) {
  pending = pending.then(action).catch(showError);
}

function narrow(changes = {}) {
  for (const [name, value] of Object.entries(changes)) form.elements[name].value = value;
  const query = { ...Object.fromEntries(new FormData(form)), threshold: state.threshold };
  history.replaceState(null, "", `#${new URLSearchParams({ ...query, run: data.threshold })}`);
  return openView(query).catch(showError);
}

function narrowSoon() {
  clearTimeout(typing);
  typing = setTimeout(narrow, 120);
}

async function change(asked) {
  const { moves, marks } = await source.change(asked, [...gallery.cards]);
  Object.assign(state, { moves, marks });
  byId("error").togglePopover(false);
  showSummary();
  showCards();
  if (byId("viewer").open) showFacts();
}

function markInGallery(label) {
  const { isAllSelected, view, total } = gallery;
  const cards = gallery.selected.size ? [...gallery.selected] : [currentCard()].filter(Boolean);
  if (isAllSelected ? total >= MANY && !confirm(`Change the marks of ${number(total)} images?`) : !cards.length) return;
  selectAll(false);
  return change(isAllSelected ? { view, label } : { ids: cards.map((card) => card.id), label });
}

function actionFor(key, shiftKey) {
  if (key === "undo") return () => change({ undo: true });
  if (byId("viewer").open) {
    if (key in MARK_KEYS) return () => change({ ids: [viewer.card.id], label: MARK_KEYS[key] });
    const pans = viewer.isZoomed && !isSample; // The arrows then scroll, as they do anywhere.
    const step = { n: 1, p: -1, ...(pans ? {} : { arrowright: 1, arrowleft: -1 }) }[key];
    const toggleMap = () => [(viewer.showsMap = !viewer.showsMap), showMap(), showFacts()];
    return step ? () => stepViewer(step) : { z: () => zoom(), m: toggleMap, escape: closeViewer }[key];
  }
  if (key in MARK_KEYS) return () => markInGallery(MARK_KEYS[key]);
  if (key.startsWith("arrow")) return () => moveFocus(key, shiftKey);
  const withCard = (action) => currentCard() && (() => currentCard() && action(currentCard()));
  return {
    enter: withCard(openViewer),
    " ": withCard(toggle),
    a: () => selectAll(!gallery.isAllSelected),
    escape: () => selectAll(false),
    "/": () => form.elements.name.focus(),
  }[key];
}

function setThreshold(value) {
  state.threshold = data.thresholds.reduce((a, b) => (Math.abs(b - value) < Math.abs(a - value) ? b : a));
  showSummary();
}

function onKey(event) {
  const { target } = event;
  const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z";
  const key = isUndo ? "undo" : event.key.toLowerCase();
  if (target.matches("select, input:not([type=checkbox], [type=range])")) {
    if (key === "escape" || key === "enter") target.blur();
    return;
  }
  const step = target === slider && { arrowleft: -1, arrowdown: -1, arrowright: 1, arrowup: 1 }[key];
  if (step) {
    setThreshold(data.thresholds[data.thresholds.indexOf(state.threshold) + step] ?? state.threshold);
    narrowSoon();
    return event.preventDefault();
  }
  const pressesControl = target.matches("button, summary") && (key === "enter" || key === " ");
  if (pressesControl || (!isUndo && (event.ctrlKey || event.metaKey || event.altKey))) return;
  const action = actionFor(key, event.shiftKey);
  if (!action) return;
  event.preventDefault();
  later(action);
}

function listen() {
  document.onkeydown = onKey;
  document.onmousemove = (event) => {
    // A browser also reports a move when the page scrolls under a mouse that rests.
    if (event.screenX !== listen.x || event.screenY !== listen.y) pointer = { x: event.clientX, y: event.clientY };
    Object.assign(listen, { x: event.screenX, y: event.screenY });
  };
  document.documentElement.onmouseleave = () => (pointer = null);
  byId("gallery").addEventListener("focusin", () => (pointer = null));
  for (const button of document.querySelectorAll("[data-key]")) {
    button.onmousedown = (event) => event.preventDefault(); // The focus stays on the image.
    button.onclick = () => later(actionFor(button.dataset.key));
  }
  byId("frame").onclick = (event) => {
    const box = byId("frame").getBoundingClientRect();
    zoom([(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height]);
  };
  slider.oninput = () => [setThreshold(Number(slider.value)), narrowSoon()];
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = ({ target }) => {
    if (target.name === "status" && !["", "ok"].includes(target.value)) form.elements.verdict.value = "";
    if (target.matches("select")) narrow();
    else narrowSoon();
  };
  byId("commands").oninput = showCommands;
  for (const button of byId("commands").querySelectorAll("button")) {
    button.onclick = () => {
      getSelection().selectAllChildren(button.previousSibling);
      navigator.clipboard?.writeText(button.previousSibling.textContent);
    };
  }
  byId("download").onclick = () => source.download();
  byId("by-folder").ontoggle = showFolders;
  byId("all-folders").onclick = () => [(showsAllFolders = true), showFolders()];
  onscroll = loadIfNearEnd;
  onresize = () => byId("viewer").open && showPicture();
  onfocus = onstorage = () => later(() => change({})); // Another tab may have made marks.
}

async function start() {
  const option = (text) => element("option", {}, text);
  const settings = new URLSearchParams(location.hash.slice(1));
  const stem = data.out.replace(/\.(csv|jsonl|parquet)$/, "");
  byId("out").textContent = data.out;
  byId("filter-to").value = `${stem}-clean`;
  byId("quarantine-to").value = stem.includes("://") ? "blurry" : `${stem}-blurry`;
  byId("commands").open = innerWidth >= 700;
  byId("folder-names").append(...data.folders.map(([name]) => option(name)));
  form.elements.status.append(...(isSample ? [] : "blank too_small too_large unreadable missing failed".split(" ").map(option)));
  if (data.folderCount > data.folders.length) byId("folder-note").textContent = `the ${number(data.folders.length)} largest of ${number(data.folderCount)}`;
  warn("unfinished", data.unfinished && `These figures are partial: ${data.unfinished}`);
  drawHistogram();
  showCauses();
  listen();
  for (const field of form.elements) field.value = settings.get(field.name) ?? field.value;
  const isSameRun = settings.get("run") === String(data.threshold);
  setThreshold(isSameRun ? Number(settings.get("threshold")) : data.threshold);
  await change({});
  const hasNoneBlurred = !settings.size && !countsOf(data.histogram, state.moves).blurred;
  await narrow(hasNoneBlurred ? { verdict: "" } : {});
}

later(start);
