// The cards of one view. More are added as the user scrolls.
const PAGE = 60;
const THUMBNAIL = devicePixelRatio > 1.5 ? "520x390" : "320x240";
const gallery = { view: null, total: 0, cards: [], loading: null, selected: new Set(), isAllSelected: false };
const cardOfNode = new WeakMap();
let pointer = null; // where the mouse is, unless the keyboard has moved the focus since
let anchor = null; // where a selected range starts

const hasPicture = (card) => card.status === "ok" || card.status === "blank";
const isSelected = (card) => gallery.isAllSelected || gallery.selected.has(card);

function shortName(card) {
  const file = card.path.split("/").slice(-2).join("/");
  if (card.member === null) return file;
  return `${file.split("/").pop()} › ${/^\d+(\/|$)/.test(card.member) && !card.member.includes(".") ? "row " : ""}${card.member}`;
}

function makeNode(card) {
  const placeholder = (text) => element("div", { className: "muted" }, text);
  const picture = hasPicture(card) ? element("img", { loading: "lazy", alt: "" }) : placeholder(card.error ?? "");
  picture.onerror = () => picture.replaceWith(placeholder("It has changed since scoring, or cannot be read."));
  if (hasPicture(card)) picture.src = source.picture(card, THUMBNAIL);
  const score = element("b", {}, card.blur_score?.toFixed(3) ?? card.status);
  const name = element("span", {}, element("bdi", { dir: "ltr" }, shortName(card)));
  const box = element("input", { type: "checkbox", tabIndex: -1, ariaLabel: "Select" });
  card.node = element("div", { title: nameOf(card), tabIndex: 0, role: "option" }, picture, element("p", {}, score, name), box);
  card.node.onclick = (event) => {
    if (event.shiftKey) selectUpTo(card);
    else if (event.target === box || event.ctrlKey || event.metaKey) toggle(card);
    else openViewer(card);
  };
  cardOfNode.set(card.node, card);
  return card.node;
}

function showCards(cards = gallery.cards) {
  for (const card of cards) {
    card.node.className = `card ${verdictOf(card)}`;
    card.node.ariaSelected = card.node.lastChild.checked = isSelected(card);
    if (card.photoMark) card.node.dataset.mark = card.photoMark;
    else delete card.node.dataset.mark;
  }
  const selected = gallery.isAllSelected ? gallery.total : gallery.selected.size;
  byId("total").textContent = `${number(gallery.total)} images` + (selected ? `, ${number(selected)} selected` : "");
}

async function openView(query) {
  const asked = (gallery.asked = source.open(query));
  const { view, total } = await asked;
  if (gallery.asked !== asked) return;
  Object.assign(gallery, { view, total, cards: [], loading: null, selected: new Set(), isAllSelected: false });
  anchor = null;
  byId("gallery").replaceChildren();
  scrollTo(0, Math.min(scrollY, byId("panels").offsetTop + byId("panels").offsetHeight));
  await loadMore();
}

function loadMore() {
  const { view, cards } = gallery;
  return (gallery.loading ??= source.cards(view, cards.length, PAGE).then(
    (more) => {
      if (gallery.view !== view) return;
      gallery.loading = null;
      cards.push(...more);
      byId("gallery").append(...more.map(makeNode));
      showCards(more);
      if (more.length) loadIfNearEnd();
    },
    (error) => {
      gallery.loading = null;
      showError(error);
    },
  ));
}

function loadIfNearEnd() {
  if (gallery.cards.length < gallery.total && byId("end").getBoundingClientRect().top < 2 * innerHeight) loadMore();
}

async function cardAt(index) {
  if (index + 8 >= gallery.cards.length && gallery.cards.length < gallery.total) {
    const more = loadMore();
    if (index >= gallery.cards.length) await more;
  }
  return gallery.cards[index];
}

// A key acts only on a card that the user can see.
function currentCard() {
  const cardAround = (node) => cardOfNode.get(node?.closest(".card"));
  const pointed = pointer && cardAround(document.elementFromPoint(pointer.x, pointer.y));
  const focused = cardAround(document.activeElement);
  return pointed ?? (focused && isOnScreen(focused) ? focused : undefined);
}

function isOnScreen(card) {
  const { left, top, width, height } = card.node.getBoundingClientRect();
  return card.node.contains(document.elementFromPoint(left + width / 2, top + height / 2));
}

function focusOn(card) {
  pointer = null;
  card.node.focus({ preventScroll: true });
  card.node.scrollIntoView({ block: "nearest" });
}

async function moveFocus(key, extendsSelection) {
  const from = currentCard();
  const columns = getComputedStyle(byId("gallery")).gridTemplateColumns.split(" ").length;
  const step = { arrowleft: -1, arrowright: 1, arrowup: -columns, arrowdown: columns }[key];
  const to = from ? ((await cardAt(gallery.cards.indexOf(from) + step)) ?? from) : (gallery.cards.find(isOnScreen) ?? gallery.cards[0]);
  if (!to) return;
  focusOn(to);
  anchor = extendsSelection ? (anchor ?? from ?? to) : null;
  if (extendsSelection) selectUpTo(to);
}

function toggle(card) {
  if (gallery.isAllSelected) Object.assign(gallery, { isAllSelected: false, selected: new Set(gallery.cards) });
  if (!gallery.selected.delete(card)) gallery.selected.add(card);
  anchor = card;
  showCards();
}

function selectUpTo(card) {
  const [first, last] = [(anchor ??= card), card].map((own) => gallery.cards.indexOf(own)).sort((a, b) => a - b);
  for (const own of gallery.cards.slice(first, last + 1)) gallery.selected.add(own);
  showCards();
}

function selectAll(isAllSelected) {
  Object.assign(gallery, { isAllSelected, selected: new Set() });
  showCards();
}
