"use strict";
// Names reach the page only through textContent and attributes, never as markup.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
// The first bins of a histogram; see overview.py.
const BROKEN = 0;
const UNJUDGED = 1;
const SCORED = 2;
const MARK_KEYS = { s: "sharp", b: "blurred", u: null };

const state = { threshold: data.threshold, moves: [], marks: 0 };

const number = (value) => value.toLocaleString("en");
const sum = (values) => values.reduce((a, b) => a + b, 0);
const nameOf = (card) => card.path + (card.member === null ? "" : ` :: ${card.member}`);
const firstBlurredBin = () => SCORED + data.thresholds.indexOf(state.threshold) + 1;
const quoted = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

function verdictOfBin(bin) {
  if (bin < SCORED) return bin === BROKEN ? "broken" : "unjudged";
  return bin >= firstBlurredBin() ? "blurred" : "sharp";
}

const verdictOf = (card) => card.photoMark ?? verdictOfBin(card.bin);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function warn(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
}

function showError(error) {
  byId("error").textContent = error.message;
  byId("error").togglePopover(true);
}
