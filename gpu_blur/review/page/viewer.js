// One image at the size of the screen. It is never enlarged, since that looks like blur.
const AHEAD = [1, 2, 3, -1];
const viewer = { card: null, isZoomed: false, showsMap: false, pictures: new Map() };

function stageBox() {
  const { offsetWidth, offsetHeight } = byId("stage");
  return [offsetWidth, offsetHeight].map((side) => Math.max(Math.floor(side * devicePixelRatio), 1));
}

// Decoded pictures are kept for the neighbours, so that a step shows the next one at once.
function loadPicture(card, kind = stageBox().join("x")) {
  const src = source.picture(card, kind);
  const picture = viewer.pictures.get(src) ?? element("img", { src, alt: "" });
  picture.ready ??= picture.decode().then(() => true, () => false);
  viewer.pictures.delete(src);
  viewer.pictures.set(src, picture);
  if (viewer.pictures.size > 8) viewer.pictures.delete(viewer.pictures.keys().next().value);
  return picture;
}

function showFacts() {
  const { card } = viewer;
  const score = card.blur_score?.toFixed(3) ?? card.status;
  const verdict = card.photoMark ? `marked ${card.photoMark}` : card.bin < SCORED ? "" : verdictOf(card);
  Object.assign(byId("viewer-score"), { textContent: `${score} ${verdict}`, className: verdictOf(card) });
  const size = card.blur_size === null ? null : `${card.blur_size.toFixed(1)} px of blur`;
  const place = `${number(gallery.cards.indexOf(card) + 1)} of ${number(gallery.total)}`;
  byId("viewer-facts").textContent = [card.is_sampled && "judged from bands", card.blur_kind, size, card.width && `${card.width} × ${card.height}`, place].filter(Boolean).join(" · ");
  byId("viewer-name").textContent = nameOf(card);
  const pressed = { s: card.mark === "sharp", b: card.mark === "blurred", z: viewer.isZoomed, m: viewer.showsMap };
  for (const [key, isPressed] of Object.entries(pressed)) byId("viewer").querySelector(`[data-key=${key}]`).ariaPressed = isPressed;
}

async function showPicture(centre = [0.5, 0.5]) {
  const { card, isZoomed } = viewer;
  const [stage, frame, showsCrop] = [byId("stage"), byId("frame"), isSample && isZoomed];
  const picture = (viewer.wanted = hasPicture(card) && loadPicture(card, isZoomed ? "full" : undefined));
  showFacts();
  // The last photo must not stand under this one's name.
  frame.hidden ||= frame.dataset.id !== String(card.id);
  const isReady = picture && (await picture.ready);
  if (viewer.wanted !== picture) return;
  warn("no-picture", !isReady && (picture ? "It has changed since scoring, or cannot be read." : card.error));
  frame.hidden = !isReady;
  byId("crop").hidden = byId("crop-box").hidden = !showsCrop;
  byId("viewer-scale").textContent = "";
  if (!isReady) return;
  byId("large").replaceWith(Object.assign(picture, { id: "large" }));
  frame.dataset.id = card.id;
  const [width, height] = stageBox();
  const scale = isZoomed && !isSample ? 1 : Math.min(width / picture.naturalWidth, height / picture.naturalHeight, isSample ? devicePixelRatio : 1);
  frame.style.width = `${(scale * picture.naturalWidth) / devicePixelRatio}px`;
  frame.style.height = `${(scale * picture.naturalHeight) / devicePixelRatio}px`;
  stage.className = isZoomed ? "zoomed" : "";
  stage.scrollTo(centre[0] * frame.offsetWidth - stage.clientWidth / 2, centre[1] * frame.offsetHeight - stage.clientHeight / 2);
  byId("viewer-scale").textContent = isSample
    ? showsCrop ? `The sharpest detail, at ${card.cropScale}%` : "A small preview"
    : `at ${Math.round((100 * scale * picture.naturalWidth) / card.width)}%`;
  if (showsCrop) showCrop(card);
  showMap();
  for (const step of AHEAD) {
    const next = await cardAt(gallery.cards.indexOf(card) + step);
    if (viewer.card !== card || !byId("viewer").open) break;
    if (next && hasPicture(next)) await loadPicture(next, isZoomed ? "full" : undefined).ready;
  }
}

function showCrop(card) {
  const [left, top, width, height] = card.cropBox.map((share) => `${100 * share}%`);
  Object.assign(byId("crop-box").style, { left, top, width, height });
  byId("crop").src = card.crop;
  byId("crop").style.width = `${(card.cropBox[2] * card.width * card.cropScale) / 100 / devicePixelRatio}px`;
}

function showMap() {
  const map = byId("map");
  map.hidden = true;
  if (!viewer.showsMap || !hasPicture(viewer.card)) return;
  const { card } = viewer;
  map.src = source.picture(card, "map");
  map.decode().then(() => (map.hidden = !viewer.showsMap || viewer.card !== card), () => {});
}

function openViewer(card) {
  viewer.card = card;
  if (!byId("viewer").open) byId("viewer").showModal();
  byId("stage").focus();
  showPicture();
}

function closeViewer() {
  byId("viewer").close();
  viewer.isZoomed = false;
  focusOn(viewer.card);
}

function zoom(centre) {
  viewer.isZoomed = !viewer.isZoomed;
  showPicture(centre);
}

async function stepViewer(step) {
  const next = await cardAt(gallery.cards.indexOf(viewer.card) + step);
  if (next) openViewer(next);
}
