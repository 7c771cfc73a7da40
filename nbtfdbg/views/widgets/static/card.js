// The verdict card. Each of its parts leads to the evidence.

import { button, fill, h, nameLabel } from "./dom.js";
import { count, counted } from "./format.js";
import { editView, trialPlot } from "./tried.js";

const LOOKS = { FAILED: ["bad", "✕"], HEALTHY: ["good", "✓"] };
const NOT_KEPT = "This is in the input pipeline, whose ops are not saved";
const unbroken = (text) => text.split(/(-Inf)/).map((piece, i) => (i % 2 ? h("span.nb-card-word", piece) : piece));
const prose = (pieces) => pieces.map((piece, i) => (i % 2 ? h("code", piece) : unbroken(piece)));
const paragraphs = (sentences) => sentences.map((pieces) => h("div", prose(pieces)));
const row = (label, content) => [h("div.nb-card-label", label), h("div.nb-card-content", content)];

export function mount(root, panel) {
  let card;
  let at = 0;
  let isUnfolded = false;
  let areRisksUnfolded = false;
  let chips = [];
  let restoring = null; // "asking", "working", or the `{text}` of how it went

  function go(place, tab) {
    panel.select(place);
    panel.open(tab);
  }

  const leadingTo = (place, tab, title) => ({ type: "button", title: place ? title : NOT_KEPT, disabled: !place, onclick: () => go(place, tab) });

  function turn() {
    if (!card?.accounts.length) return;
    at = (at + 1) % card.accounts.length;
    panel.announce("turnTo", at);
    go(card.accounts[at].place, "value");
    draw();
  }

  function chip(link, i) {
    const arrow = i > 0 && h("span.nb-muted", "→");
    if (typeof link === "number") return h("span.nb-card-link", arrow, h("button.nb-link", { type: "button", onclick: unfold }, `${count(link)} more`));
    const attributes = leadingTo(link.to, "value", `${link.op_type}: show this tensor`);
    const summary = `${link.role === "origin" ? "origin: " : ""}${link.summary}`;
    const element = h(`button.nb-chip.nb-card-${link.role}`, attributes, nameLabel(link.tensor), h("span", summary));
    if (link.to) chips.push([element, link.to]);
    return h("span.nb-card-link", arrow, element);
  }

  function unfold() {
    isUnfolded = !isUnfolded;
    draw();
  }

  function sourceLine(account, { place, text }, depth) {
    return h("button.nb-card-line", leadingTo(account.op, "source", "Show the source"), h("span.nb-link", `${depth ? "from " : ""}${place}`), h("span", text));
  }

  function evidence(account) {
    const chain = isUnfolded && account.wholeChain.length ? account.wholeChain : account.chain;
    const lines = account.lines.slice(0, isUnfolded ? undefined : 1);
    return [
      lines.length > 0 && row("Where", lines.map((line, depth) => sourceLine(account, line, depth))),
      account.fix && row("Try", h("div.nb-card-fix", prose(account.fix))),
      account.tried && row("Tried", [h("div", prose(account.tried)), account.curves && trialPlot(account.curves)]),
      account.edit && row("Edit", editView(panel, account.edit)),
      chain.length > 0 && row("Path", h("div.nb-flow", chain.map(chip))),
      account.details.length > 0 && row("Context", paragraphs(account.details)),
    ];
  }

  function risks() {
    const flip = () => draw((areRisksUnfolded = !areRisksUnfolded));
    const line = h("button.nb-card-risk-line", { type: "button", "aria-expanded": areRisksUnfolded, onclick: flip }, h("span", areRisksUnfolded ? "▾" : "▸"), h("span", prose(card.riskLine)));
    // The first one's message is the folded line.
    const rowsOf = (risk, number) => [
      number > 0 && row("Also", prose(risk.message)),
      row("Witness", button("Show it", "Open the replay in which it happens", () => go(risk.place, "value"))),
      evidence(risk),
    ];
    return h("div.nb-card-risks", line, areRisksUnfolded && card.risks.map((risk, number) => h("div.nb-card-rows", rowsOf(risk, number).flat(Infinity).filter(Boolean))));
  }

  function setRestoring(state) {
    restoring = state;
    draw();
  }

  function restore() {
    const tell = (text) => setRestoring({ text });
    setRestoring("working");
    panel.load("restore", {}, tell, tell);
  }

  // It asks first, since the model may have been trained on since this card was made.
  function restoreRow() {
    if (restoring !== "asking") return h("div", { role: "status" }, restoring.text ?? "Restoring…");
    const question = "Replace the present weights and optimizer state with the last sound ones?";
    return h("div.nb-flow", question, button("Replace", "As recording.restore(model) does", restore), button("Cancel", "Change nothing", () => setRestoring(null)));
  }

  function draw() {
    const account = card.accounts[at];
    const [tone, sign] = LOOKS[card.status] ?? ["warn", "!"];
    const total = card.accounts.length + card.unlisted;
    const hasMore = card.noteCount > 0 || account?.wholeChain.length > 0 || account?.lines.length > 1;
    const more = card.noteCount ? counted(card.noteCount, "note") : "More";
    chips = [];
    const rows = [
      restoring && row("Restore", restoreRow()),
      account ? evidence(account) : [],
      isUnfolded && card.notes.length > 0 && row("Notes", paragraphs(card.notes)),
      card.caveats.length > 0 && row("Caveats", h("div.nb-muted", paragraphs(card.caveats))),
    ].flat(Infinity).filter(Boolean);
    const heading = h(
      "div.nb-card-heading",
      h("span.nb-card-badge", `${sign} ${card.status}`),
      h("span.nb-card-when", account && h("b", account.when, " "), card.summary),
      total > 1 && button(`Finding ${at + 1} of ${total} ›`, "Next finding (n)", turn),
      account && button("Show it", "Select the step, tensor and element at fault", () => go(account.place, "value")),
      card.canRestore && button("Restore weights", "Go back to the last sound state before the first fault", () => setRestoring("asking")),
      hasMore && button(`${more} ${isUnfolded ? "▴" : "▾"}`, "Callers, the whole path and notes", unfold, { "aria-expanded": isUnfolded }),
    );
    root.dataset.tone = tone;
    fill(root, h("div.nb-card-head", heading, account && h("div.nb-card-message", prose(account.message))), rows.length > 0 && h("div.nb-card-rows", rows), card.riskLine && risks());
    mark();
  }

  function mark() {
    const { tensor, step, series } = panel.selection;
    for (const [element, to] of chips) element.setAttribute("aria-current", to.tensor === tensor && to.step === step && to.series === series);
  }

  const revise = () => panel.load("verdict", {}, (result) => draw((card = result)));
  revise();
  return { refresh: mark, revise, keys: { n: ["Next finding", turn] } };
}
