// Where the page gets its images and keeps its marks: a server, or the report's own sample.
// `change` takes {ids or view, label}, {undo} or {}, and brings the marks of `cards` up to date.

function serverSource() {
  async function ask(path, body) {
    const response = await fetch(path, { method: "POST", body: JSON.stringify(body) }).catch(() => {
      throw new Error("gpu-blur review does not answer, so nothing was saved. Start it again, and open its new address.");
    });
    if (!response.ok) throw new Error(`That failed, and nothing was saved: ${await response.text()}`);
    return response.json();
  }
  return {
    open: (query) => ask("views", query),
    cards: async (view, start, count) => (await ask("cards", { view, start, count })).cards,
    picture: (card, kind) => `pictures/${card.id}/${kind}`,
    marksFile: () => data.marksPath,
    async change(asked, cards) {
      const answer = await ask("marks", { ...asked, shown: cards.map((card) => card.id) });
      answer.shown.forEach((marks, index) => Object.assign(cards[index], marks));
      return answer;
    },
  };
}

function sampleSource() {
  const storageKey = `gpu_blur report marks ${data.out}`;
  // The version keeps a mark from passing to another file of the same name.
  const keyOf = (card) => JSON.stringify([card.path, card.member, card.version]);
  const pictured = data.cards.filter((card) => card.preview);
  const history = [];
  let marks = new Map();
  data.cards.forEach((card, id) => (card.id = id));

  function withStorage(action) {
    try {
      action();
    } catch {
      // Without storage, marks last until the page is closed.
    }
  }

  function matches(card, query) {
    const verdict = card.photoMark ? ["marked", verdictOf(card)] : ["unmarked", verdictOf(card)];
    const folder = query.folder.replace(/\/$/, "");
    const place = card.member === null ? card.path : `${card.path}/`;
    return (
      (!query.verdict || verdict.includes(query.verdict)) &&
      (!query.status || card.status === query.status) &&
      (!query.kind || card.blur_kind === query.kind) &&
      (!folder || place.startsWith(`${folder}/`)) &&
      nameOf(card).toLowerCase().includes(query.name.toLowerCase())
    );
  }

  function comparer({ sort, threshold }) {
    if (sort === "name") return (a, b) => (nameOf(a) < nameOf(b) ? -1 : 1);
    const value = (card) =>
      sort === "borderline" ? Math.abs(card.blur_score - threshold) : card[`blur_${sort.replace("-", "")}`];
    return (a, b) => (value(a) - value(b)) * (sort[0] === "-" ? -1 : 1);
  }

  function settle() {
    const photos = new Map();
    for (const card of data.cards) {
      card.mark = marks.has(keyOf(card)) ? marks.get(keyOf(card)) : (card.saved ?? null);
      if (card.mark && photos.get(card.photo)?.mark !== "sharp") photos.set(card.photo, card);
    }
    for (const card of data.cards) card.photoMark = photos.get(card.photo)?.mark ?? null;
    const known = new Set(data.cards.map(keyOf));
    const others = [...marks].filter(([key, label]) => label && !known.has(key)).length;
    warn("other-marks", others && `${number(others)} marks in this browser are for files that this report does not show. They are neither counted nor downloaded.`);
    const moves = [...photos.values()].map((card) => [card.folder, card.bin, card.mark, card.files]);
    return { moves, marks: data.cards.filter((card) => card.mark).length };
  }

  function marksText() {
    // The apostrophe keeps a spreadsheet from running a name; gpu-blur takes it off again.
    const cell = (text) => `"${(text ?? "").replace(/^(?='*[=+\-@\t\r])/, "'").replaceAll('"', '""')}"`;
    const rows = data.cards.filter((card) => card.mark).map((card) => [card.path, card.member, card.mark, card.version].map(cell));
    return ["path,member,label,scored_as", ...rows, ""].join("\r\n");
  }

  // Named by its content, since a browser would save a second marks.csv under another name.
  function marksName() {
    const hash = [...marksText()].reduce((own, letter) => Math.imul(own ^ letter.codePointAt(0), 16777619), 0);
    return `marks-${(hash >>> 0).toString(16)}.csv`;
  }

  return {
    async open(query) {
      const view = pictured.filter((card) => matches(card, query)).sort(comparer(query));
      return { view, total: view.length };
    },
    cards: async (view, start, count) => view.slice(start, start + count),
    picture: (card, kind) => (kind === "map" ? card.map : card.preview),
    marksFile: () => data.cards.some((card) => card.mark || card.saved) && `${byId("downloads").value}/${marksName()}`,
    download() {
      const file = new Blob([marksText()], { type: "text/csv" });
      element("a", { href: URL.createObjectURL(file), download: marksName() }).click();
    },
    async change(asked) {
      // Another tab may have made marks since.
      withStorage(() => (marks = new Map(JSON.parse(localStorage.getItem(storageKey)))));
      settle();
      const cards = asked.view ?? asked.ids?.map((id) => data.cards[id]) ?? [];
      const changes = asked.undo ? (history.pop() ?? []) : cards.map((card) => [keyOf(card), asked.label]);
      if (cards.length) history.push(cards.map((card) => [keyOf(card), card.mark]));
      for (const [key, label] of changes) marks.set(key, label);
      if (changes.length) withStorage(() => localStorage.setItem(storageKey, JSON.stringify([...marks])));
      return settle();
    },
  };
}

const isSample = "cards" in data;
const source = isSample ? sampleSource() : serverSource();
