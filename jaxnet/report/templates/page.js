// The galleries of a report, their large view, and the review of its suspects. Users' text is never parsed as HTML.
"use strict";

const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

/** Cards with filters, of which the first few are shown. */
class Gallery {
  static FIRST = 12;
  static MORE = 48;

  constructor(element) {
    this.cards = all(".card", element);
    this.filters = all("[data-filter]", element);
    this.more = element.querySelector(".more");
    this.setFilters({});
    for (const filter of this.filters) filter.onchange = () => this.show(Gallery.FIRST);
    for (const card of this.cards) card.querySelector(".open").onclick = () => viewer.open(this, card);
    this.more.onclick = () => {
      const firstNew = this.matching()[this.limit];
      this.show(this.limit + Gallery.MORE);
      firstNew.querySelector(".open").focus();
    };
  }

  setFilters(values) {
    for (const filter of this.filters) filter.value = values[filter.dataset.filter] ?? "";
    this.show(Gallery.FIRST);
  }

  matching() {
    const passes = (card, filter) => !filter.value || card.dataset[filter.dataset.filter].split(" ").includes(filter.value);
    return this.cards.filter((card) => this.filters.every((filter) => passes(card, filter)));
  }

  show(limit = this.limit) {
    this.limit = limit;
    const matching = this.matching();
    const shown = new Set(matching.slice(0, limit));
    for (const card of this.cards) card.hidden = !shown.has(card);
    this.more.hidden = matching.length <= limit;
    this.more.textContent = `Show more of these ${matching.length}`;
  }

  /** Returns false if the filters keep the card out. */
  focus(card) {
    this.show(Math.max(this.limit, this.matching().indexOf(card) + 1));
    card.querySelector(".open").focus();
    return !card.hidden;
  }
}

/** One card at a time, large. */
class Viewer {
  constructor() {
    this.dialog = byId("viewer");
    byId("previous").onclick = () => this.step(-1);
    byId("following").onclick = () => this.step(1);
    byId("close").onclick = () => this.close();
    byId("bare").onclick = () => byId("bare").setAttribute("aria-pressed", byId("stage").classList.toggle("bare"));
    this.dialog.oncancel = (event) => {
      event.preventDefault();
      this.close();
    };
    // Not on the dialog: a button that is disabled while it has the focus leaves that to the body.
    document.addEventListener("keydown", (event) => this.press(event));
  }

  /** It steps through the cards that pass the filters now, even if a decision then takes one out. */
  open(gallery, card) {
    this.gallery = gallery;
    this.cards = gallery.matching();
    byId("decide").hidden = gallery !== review?.gallery;
    this.show(card);
    this.dialog.showModal();
    byId("stage").focus();
  }

  close() {
    this.dialog.close();
    if (!this.gallery.focus(this.card)) this.gallery.filters[0].focus();
  }

  step(by) {
    const card = this.cards[this.cards.indexOf(this.card) + by];
    if (card) this.show(card);
  }

  show(card) {
    if (!this.cards.includes(card)) this.cards = this.gallery.cards;
    this.card = card;
    const picture = card.querySelector(".picture").cloneNode(true);
    picture.querySelector("img").loading = "eager";
    byId("stage").replaceChildren(picture);
    byId("caption").replaceChildren(...card.querySelector("figcaption").cloneNode(true).children);
    byId("position").textContent = `${this.cards.indexOf(card) + 1} of ${this.cards.length}`;
    this.listBoxes(all(".box", picture).reverse());
    if (!byId("decide").hidden) review.offer(card);
  }

  /** Each name gets a button. It and its boxes light up together, whichever is chosen. */
  listBoxes(boxes) {
    const buttons = new Map();
    const choose = (note) => {
      for (const box of boxes) box.classList.toggle("lit", box.dataset.note === note);
      for (const [own, button] of buttons) button.setAttribute("aria-pressed", own === note);
      buttons.get(note).scrollIntoView({ block: "nearest" });
    };
    for (const box of boxes) {
      const note = box.dataset.note;
      box.onclick = () => choose(note);
      if (buttons.has(note)) continue;
      const count = boxes.filter((other) => other.dataset.note === note).length;
      const button = document.createElement("button");
      button.className = box.classList[1];
      button.textContent = count > 1 ? `${note} × ${count}` : note;
      button.onclick = () => choose(note);
      buttons.set(note, button);
    }
    byId("notes").replaceChildren(...buttons.values());
  }

  press(event) {
    if (!this.dialog.open || event.ctrlKey || event.metaKey || event.altKey || event.target === byId("search")) return;
    const key = event.key.toLowerCase();
    const browsing = { arrowleft: byId("previous"), arrowright: byId("following"), h: byId("bare") };
    const mayDecide = !byId("decide").hidden && !event.repeat; // a key that is held would decide on pictures unseen
    const control = browsing[key] ?? (mayDecide && review.controlOf(key));
    if (!control) return;
    event.preventDefault();
    if (control === byId("search")) control.focus();
    else control.click();
  }
}

/**
 * The decisions on the suspects. The browser keeps their history, as pairs of a card's number and a decision
 * or null. The last pair of a card counts, so to undo is to drop one.
 */
class Review {
  constructor(element, gallery) {
    this.gallery = gallery;
    this.storageKey = `jaxnet-review-${element.dataset.id}`;
    this.fileName = element.dataset.file;
    this.proposals = new Map(gallery.cards.map((card) => [card, JSON.parse(card.dataset.fix)]));
    this.classButtons = all("button", byId("class-choices"));
    this.history = [];
    this.isKept = true;
    this.load();
    addEventListener("storage", () => this.load()); // another tab has decided

    byId("start").onclick = () => {
      const cards = gallery.matching();
      if (cards.length) viewer.open(gallery, cards.find((card) => !this.decisions.has(card)) ?? cards[0]);
    };
    byId("save").onclick = () => this.save();
    byId("accept").onclick = () => this.decide({ accepted: true });
    byId("reject").onclick = () => this.decide({ accepted: false });
    byId("reopen").onclick = () => {
      this.record(viewer.card, null);
      viewer.show(viewer.card);
    };
    for (const button of all(".undo")) button.onclick = () => this.undo();
    for (const button of this.classButtons) button.onclick = () => this.giveClass(JSON.parse(button.dataset.name));
    byId("search").oninput = () => this.narrowClasses();
    byId("search").onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing || !this.searched) return;
      const left = this.classButtons.filter((button) => !button.hidden);
      (left.find((button) => Review.nameOf(button) === this.searched) ?? left[0])?.click();
    };
  }

  static nameOf(button) {
    return button.querySelector("bdi").textContent.toLowerCase();
  }

  /** What accepting does, in words. */
  static describe({ label, becomes }) {
    if (!becomes) return "Delete the label";
    if (!label) return `Add a label: ${becomes.class}`;
    if (label.class === becomes.class) return `Take the model's box${becomes.shape ? " and shape" : ""}`;
    const keepsBox = String(label.box) === String(becomes.box);
    return `Relabel as ${becomes.class}${keepsBox ? "" : ", in the model's box"}`;
  }

  get searched() {
    return byId("search").value.trim().toLowerCase();
  }

  controlOf(key) {
    if (/^[1-9]$/.test(key)) return this.classButtons[key - 1];
    const undo = byId("decide").querySelector(".undo");
    return { a: byId("accept"), r: byId("reject"), c: byId("search"), u: undo, x: byId("reopen") }[key];
  }

  narrowClasses() {
    for (const button of this.classButtons) button.hidden = !Review.nameOf(button).includes(this.searched);
  }

  offer(card) {
    byId("change").textContent = Review.describe(this.proposals.get(card));
    byId("reopen").disabled = !this.decisions.has(card);
    if (!this.searched) return;
    byId("search").value = "";
    this.narrowClasses();
    byId("stage").focus();
  }

  /** To choose what the label says already is to reject the suspect. */
  giveClass(name) {
    const { label, becomes } = this.proposals.get(viewer.card);
    const { box, shape } = becomes ?? label;
    const isUnchanged = label && label.class === name && String(label.box) === String(box);
    this.decide(isUnchanged ? { accepted: false } : { accepted: true, becomes: { class: name, box, shape } });
  }

  decide(choice) {
    this.record(viewer.card, { ...this.proposals.get(viewer.card), ...choice });
    const place = viewer.cards.indexOf(viewer.card);
    const inTurn = [...viewer.cards.slice(place), ...viewer.cards.slice(0, place)];
    const next = inTurn.find((card) => !this.decisions.has(card));
    if (next) return viewer.show(next);
    viewer.close();
    byId("save").focus();
  }

  record(card, decision) {
    this.history.push([this.gallery.cards.indexOf(card), decision]);
    this.store();
  }

  undo() {
    const [number] = this.history.pop();
    this.store();
    if (viewer.dialog.open) viewer.show(this.gallery.cards[number]);
  }

  load() {
    try {
      this.history = JSON.parse(localStorage.getItem(this.storageKey)) ?? [];
    } catch {
      this.isKept = false;
    }
    this.refresh();
  }

  store() {
    try {
      localStorage.setItem(this.storageKey, JSON.stringify(this.history));
    } catch {
      this.isKept = false;
    }
    this.refresh();
  }

  refresh() {
    const latest = new Map(this.history.map(([number, decision]) => [this.gallery.cards[number], decision]));
    this.decisions = new Map([...latest].filter(([, decision]) => decision));
    for (const card of this.gallery.cards) {
      const decision = this.decisions.get(card);
      card.dataset.state = decision ? (decision.accepted ? "accepted" : "rejected") : "undecided";
      const verdict = card.querySelector(".verdict");
      verdict.className = `verdict ${card.dataset.state}`;
      verdict.textContent = decision ? (decision.accepted ? `✓ ${Review.describe(decision)}` : "✗ Rejected") : "";
    }
    this.gallery.show();

    const accepted = [...this.decisions.values()].filter((decision) => decision.accepted).length;
    const open = this.gallery.cards.length - this.decisions.size;
    const warning = this.isKept ? "" : " This browser keeps nothing, so save before you leave.";
    byId("progress").textContent = `${accepted} accepted, ${this.decisions.size - accepted} rejected, ${open} to go.${warning}`;
    byId("save").disabled = !this.decisions.size;
    for (const button of all(".undo")) button.disabled = !this.history.length;
  }

  /** The format is that of `jaxnet/formats/fixes.py`. */
  save() {
    const decided = this.gallery.cards.filter((card) => this.decisions.has(card));
    const lines = decided.map((card) => JSON.stringify(this.decisions.get(card)));
    const content = `{"jaxnet_fixes": 1, "decisions": [\n${lines.join(",\n")}\n]}\n`;
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([content], { type: "application/json" }));
    link.download = this.fileName;
    link.click();
  }
}

const viewer = new Viewer();
const filled = all(".gallery").filter((element) => element.querySelector(".card"));
const galleries = new Map(filled.map((element) => [`#${element.id}`, new Gallery(element)]));
const review = galleries.has("#review") ? new Review(byId("review"), galleries.get("#review")) : null;
for (const link of all("[data-filters]")) {
  link.onclick = () => galleries.get(link.hash).setFilters(JSON.parse(link.dataset.filters));
}
