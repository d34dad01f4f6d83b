const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${Math.floor(100 * share)}%`;

// Strings given to append become text nodes, never markup.
function element(tag, children = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text; // or a screen reader repeats it
}

// ---- The server

const KEYS = "1234567890abcdefghijklmnopqrstuvwxyz";
const job = { classes: [], cards: [], status: null, sheet: "" };
const nameOf = (code) => job.classes[code] ?? (code === -1 ? "none of these" : "cannot tell");
const hasFixedKeys = () => job.classes.length <= KEYS.length;
const problems = { action: "", lasting: "" };
const GONE = "vlmuq review is not running. Your earlier answers are safe: start it again, and open the address that it prints.";

function complain(changes) {
  Object.assign(problems, changes);
  setText("problem", problems.action || problems.lasting);
}

async function ask(path, body) {
  const request = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, request).catch(() => { throw new Error(GONE); });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function askForCards(path, body) {
  const reply = await ask(path, body);
  job.classes = reply.classes;
  job.cards = reply.cards;
  if (reply.notice) complain({ action: reply.notice });
  return reply;
}

// One action at a time. A key that comes before the next image is on the screen is not meant for it.
let isBusy = false;
async function act(action, failure = "") {
  if (isBusy) return;
  isBusy = true;
  document.body.ariaBusy = "true";
  complain({ action: "" });
  try {
    await action();
  } catch (error) {
    complain({ action: `${failure} ${error.message}`.trim() });
  } finally {
    isBusy = false;
    document.body.ariaBusy = "false";
  }
  refreshStatus();
}

// ---- The state of the audit

const PHASES = { "teach": "Teaching the model", "audit": "Audit", "all the rest": "Looking at the rest", "guaranteed": "Guaranteed" };
let statusWanted = false, statusRunning = false;

async function refreshStatus() {
  statusWanted = true;
  if (statusRunning) return;
  statusRunning = true;
  try {
    while (statusWanted) {
      statusWanted = false;
      showStatus(await ask("status"));
    }
  } catch (error) {
    job.status = null;
    complain({ lasting: error.message });
  } finally {
    statusRunning = false;
  }
}

function showStatus(status) {
  const { kind, looks, bound, suspects, answered, given, accepted } = status, isGuaranteed = kind === "guaranteed";
  if (isGuaranteed && job.status && job.status.kind !== kind) setText("spoken", status.summary[0]);
  job.status = status;
  document.body.classList.toggle("guaranteed", isGuaranteed);
  const once = isGuaranteed && looks ? `once ${plural(looks, "more image")} ${looks === 1 ? "is" : "are"} reviewed.` : "";
  const phase = isGuaranteed && !accepted ? "Done" : PHASES[kind]; // the guarantee is about the model's labels
  setText("phase", suspects ? "Suspects:" : `${phase}${once ? "" : ":"}`);
  setText("remaining", suspects ? `${count(suspects)} to go.` : isGuaranteed ? once || "nothing is left to do." : `about ${plural(looks, "look")} to go.`);
  setText("bound", bound ? `At most ${count(bound[0])} wrong; the limit allows ${count(bound[1])}.` : "");
  byId("progress").value = looks ? (answered - given) / (answered - given + looks) : 1;
  const unchecked = given ? ` Of those, ${count(given)} are labels that you gave, which no audit checks.` : "";
  const unreadable = status.unreadable ? ` Unreadable: ${plural(status.unreadable, "file")}.` : "";
  const lines = [
    ...(isGuaranteed && !accepted ? [] : status.summary),
    `${count(answered)} of ${plural(status.images, "distinct image")} have a person's answer.${unchecked}${unreadable}`,
    isGuaranteed ? `The labels are in ${job.sheet}.` : `The aim: ${status.aim}.`,
  ];
  for (const id of ["summary", "rest"]) {
    if (byId(id).textContent !== lines.join("")) byId(id).replaceChildren(...lines.map((line) => element("p", [line])));
  }
  setText("rest-title", isGuaranteed && !looks ? "Done. You can stop vlmuq review." : "Choosing the next images…");
  complain({ lasting: status.problem });
}

// ---- Answers. What they changed is kept for this tab, so undo outlives a reload and a restart.

const history = {
  read: () => JSON.parse(sessionStorage.getItem(job.sheet) ?? "[]"),
  write(steps) {
    sessionStorage.setItem(job.sheet, JSON.stringify(steps.slice(-500)));
    byId("undo").disabled = !steps.length;
  },
};

async function send(cards, answer) {
  const { changes } = await askForCards("answers", cards.map(({ content, seen }) => ({ content, answer, seen })));
  if (changes.length) history.write([...history.read(), changes]);
}

const undo = () => act(async () => {
  const steps = history.read(), last = steps.pop();
  if (!last) return;
  const { undone } = await askForCards("undo", last);
  history.write(steps);
  if (view() === "one") await showCard(undone.length === 1 ? undone[0] : job.cards[0], "Undone.");
  else await showView().then(() => setText("spoken", `Undone: ${plural(undone.length, "answer")}.`));
}, "Nothing was undone.");

// ---- One image

const KINDS = { "teach": "Teaches the model.", "audit": "Audit: drawn at random.", "to review": "To review.", "accepted": "Accepted.", "answered": "Answered.", "second look": "Second look.", "suspect": "Suspect." };
const prepared = new Map(); // by content: a promise of the decoded picture, and of the likeliest classes
let current = null, keyed = [], zoom = 1, isFromList = false;

function prepare({ content, path }) {
  if (!prepared.has(content)) {
    const image = element("img", [], { src: `view/${content}`, alt: path });
    const picture = image.decode().then(() => image, () => {
      prepared.delete(content);
      return element("p", ["This image cannot be shown. Its file may have been changed or removed."]);
    });
    prepared.set(content, Promise.all([picture, hasFixedKeys() ? null : ask(`likely/${content}`).catch(() => [])]));
    if (prepared.size > 12) prepared.delete(prepared.keys().next().value);
  }
  return prepared.get(content);
}

function answerButton(code, words, key, className = "") {
  const hint = key ? [element("kbd", [key], { ariaHidden: "true" }), " "] : [];
  const button = element("button", [...hint, element("bdi", [words])], { className, ariaKeyShortcuts: key || null });
  button.dataset.answer = code;
  return button;
}

function question({ kind, label, options, probability, reason }) {
  const [first, second] = (options ?? [label]).map(nameOf);
  if (kind === "second look") return [`${first} or ${second}?`, "Decide afresh. Being asked again is no sign of a mistake."];
  if (kind === "suspect") return [`Given: ${first}. Suggested: ${second}.`, options[1] === -1 ? "It seems to be of no class." : `The given label is wrong with probability ${percent(probability)}.`];
  if (kind === "answered") return [first, "Another answer replaces it."];
  return [`${first}?`, `The model gives it ${percent(probability)}${reason ? `; ${reason}` : ""}.`];
}

// Two labels get the arrows, so that the key which confirms a proposal never picks one of them.
function offers({ kind, label, options }) {
  if (!options) return [answerButton(label, `Yes, ${nameOf(label)}`, "Enter", "main")];
  const verbs = kind === "suspect" ? ["Keep ", "Change to "] : ["", ""];
  return options.map((code, i) => Object.assign(
    answerButton(code, verbs[i] + nameOf(code), "←→"[i], "main"), { ariaKeyShortcuts: ["ArrowLeft", "ArrowRight"][i] }));
}

function showChoices() {
  const words = byId("search").value.trim().toLowerCase();
  const rank = (code) => {
    const name = nameOf(code).toLowerCase();
    return name === words ? 0 : name.startsWith(words) ? 1 : name.includes(words) ? 2 : 3;
  };
  const all = [...job.classes.keys()];
  const codes = words ? all.filter((code) => rank(code) < 3).sort((a, b) => rank(a) - rank(b)).slice(0, 60) : keyed;
  const buttons = codes.map((code, i) => answerButton(code, nameOf(code), words ? "" : KEYS[i]));
  byId("choices").replaceChildren(...(buttons.length ? buttons : [element("a", ["Add a class"], { href: "#classes" })]));
  if (words) setText("spoken", codes.length ? `Enter chooses ${nameOf(codes[0])}.` : "No class matches.");
}

async function showCard(card, news = "") {
  const [picture, likely] = card ? await prepare(card) : [];
  if (view() !== "one") return;
  current = card;
  byId("one-view").hidden = !card;
  byId("rest-view").hidden = !!card;
  if (!card) {
    if (document.activeElement === document.body || byId("one-view").contains(document.activeElement)) byId("rest-view").focus();
    return;
  }
  const [title, why] = question(card);
  setText("question", title);
  setText("kind", KINDS[card.kind]);
  setText("why", why);
  setText("path", card.path);
  byId("offers").replaceChildren(...offers(card));
  byId("back").hidden = !isFromList;
  byId("search").value = "";
  keyed = likely ?? [...job.classes.keys()];
  if (card.kind === "second look" && likely) keyed = likely.toSorted((a, b) => a - b); // their order is a hint
  showChoices();
  byId("stage").replaceChildren(picture);
  setZoom(1);
  byId("stage").focus({ preventScroll: true });
  setText("spoken", `${news} ${title} ${KINDS[card.kind]} ${card.path}`);
  job.cards.forEach(prepare);
}

const answer = (code) => act(async () => {
  if (code !== -2 && !byId("stage").querySelector("img")) throw new Error("Without the image, the only answer is cannot tell.");
  await send([current], code);
  if (isFromList) location.hash = "browse";
  else await showCard(job.cards[0], `Saved ${nameOf(code)}.`);
}, "This answer was not saved.");

function setZoom(level, x = 0.5, y = 0.5) {
  const stage = byId("stage"), image = stage.querySelector("img");
  const left = (stage.scrollLeft + x * stage.clientWidth) / zoom, top = (stage.scrollTop + y * stage.clientHeight) / zoom;
  stage.style.setProperty("--zoom", zoom = level);
  if (level === 1) return;
  stage.scrollTo(left * zoom - x * stage.clientWidth, top * zoom - y * stage.clientHeight);
  if (image) image.src = `full/${current.content}`;
  stage.focus({ preventScroll: true });
}
const zoomIn = (x, y) => setZoom(zoom < 8 ? 2 * zoom : 1, x, y);

function keyForOne({ key, target }) {
  const offered = current.options ?? [];
  if (target === byId("search")) {
    const first = target.value.trim() && byId("choices").querySelector("button");
    if (key === "Escape") return () => showCard(current);
    return key === "Enter" && first && (() => first.click());
  }
  if (key === "Enter") return !current.options && !target.matches("button, a, summary") && (() => answer(current.label));
  if (key === "ArrowLeft" || key === "ArrowRight") return offered.length && zoom === 1 && (() => answer(offered[+(key === "ArrowRight")]));
  if (key === "Escape") return () => (zoom > 1 ? setZoom(1) : isFromList && byId("back").click());
  const place = key.length === 1 ? KEYS.indexOf(key.toLowerCase()) : -1;
  if (place >= 0 && place < keyed.length) return () => answer(keyed[place]);
  if (!hasFixedKeys() && /^\p{L}$/u.test(key)) byId("search").focus(); // the letter then lands there
  return { "-": () => answer(-1), "?": () => answer(-2), "+": zoomIn, "=": zoomIn, "/": () => byId("search").focus() }[key];
}

byId("panel").onclick = ({ target }) => {
  const code = target.closest("button")?.dataset.answer;
  if (code !== undefined) answer(Number(code));
};
byId("stage").onclick = ({ clientX, clientY }) => {
  const box = byId("stage").getBoundingClientRect();
  zoomIn((clientX - box.left) / box.width, (clientY - box.top) / box.height);
};
byId("zoom").onclick = () => zoomIn();
byId("back").onclick = () => { location.hash = "browse"; };
byId("search").oninput = showChoices;
byId("undo").onclick = undo;

// ---- Lists

const thumbnail = (card) => element("img", [], { src: `tile/${card.content}`, alt: "" });

function fillSelect(select, options) {
  const chosen = select.value;
  select.replaceChildren(...options.map(([value, words]) => element("option", [words], { value })));
  if (options.some(([value]) => String(value) === chosen)) select.value = chosen;
}

function listOf(form, more) {
  const filled = [...new FormData(form)].filter(([, value]) => value);
  return ask(`list?${new URLSearchParams({ ...Object.fromEntries(filled), ...more })}`);
}

// ---- The grid. An image that was left out of it stays for the single view.

let inGrid = [];
const leftOut = new Set();
const ticked = () => inGrid.filter((card) => !leftOut.has(card.content));

async function showGrid() {
  const form = byId("grid-filters"), { counts } = await listOf(form, { grid: true });
  const offered = [...counts.keys()].filter((code) => counts[code]).sort((a, b) => counts[b] - counts[a]);
  fillSelect(form.elements.label, offered.map((code) => [code, `${nameOf(code)} (${count(counts[code])})`]));
  inGrid = [];
  for (let start = 0, page; offered.length && !inGrid.length && start < (page?.total ?? 1); start += page.size) {
    page = await listOf(form, { grid: true, start });
    inGrid = page.cards.filter((card) => !leftOut.has(card.content));
  }
  const tiles = inGrid.map((card) => {
    const box = element("input", [], { type: "checkbox", checked: true, ariaLabel: card.path });
    box.onchange = () => {
      leftOut[box.checked ? "delete" : "add"](card.content);
      showConfirm();
    };
    return element("label", [box, thumbnail(card)], { title: card.path });
  });
  await Promise.all(tiles.map((tile, i) => tile.lastChild.decode().catch(() => {
    leftOut.add(inGrid[i].content); // nobody can confirm what they cannot see
    tile.firstChild.checked = false;
  })));
  byId("grid").replaceChildren(...tiles);
  setText("grid-note", inGrid.length
    ? `Untick each image that is not ${nameOf(inGrid[0].label)}. It stays for the Label view.`
    : "Nothing to confirm here. Audit draws, second looks and unticked images are shown singly, in the Label view.");
  showConfirm();
  keepWhatFits(tiles);
}

// Or one key would confirm images below the edge of the window.
function keepWhatFits(tiles) {
  const main = document.querySelector("main"), bottom = (made) => made.getBoundingClientRect().bottom;
  main.scrollTop = 0;
  const edge = tiles.length && Math.max(bottom(main), bottom(tiles[0]));
  const beyond = tiles.filter((tile) => bottom(tile) > edge);
  for (const tile of beyond) tile.remove();
  inGrid.length -= beyond.length;
  showConfirm();
}

function showConfirm() {
  byId("confirm").hidden = !inGrid.length;
  const words = ticked().length ? `Confirm ${ticked().length} as ${nameOf(inGrid[0].label)} ` : "Next ";
  byId("confirm").replaceChildren(words, element("kbd", ["Enter"], { ariaHidden: "true" }));
}

const confirmGrid = () => act(async () => {
  const cards = ticked();
  if (cards.length) await send(cards, cards[0].label);
  await showGrid();
  setText("spoken", `Saved ${plural(cards.length, "answer")}. ${byId("grid-note").textContent}`);
  byId("grid").focus();
}, "These answers were not saved.");

function keyForTiles({ key, target }, tiles) {
  if (key === "Enter" && view() === "grid") return !target.matches("button, a, summary, select") && confirmGrid;
  if (!tiles.contains(target)) return;
  const columns = getComputedStyle(tiles).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key];
  const stops = [...tiles.querySelectorAll("input, button")], from = stops.indexOf(target);
  return step && (() => stops[from < 0 ? 0 : from + step]?.focus());
}

byId("confirm").onclick = confirmGrid;
byId("grid-filters").onchange = () => act(showGrid);

// ---- Browsing

let browsed = { start: 0, size: 0 }, latestList = 0, opened = null;

function tile(card) {
  const label = card.options ? card.options.map(nameOf).join(" or ") : "label" in card ? nameOf(card.label) : "";
  const caption = [element("b", [label]), element("span", [card.reason || card.kind]), element("small", [element("bdi", [card.path])])];
  if (!card.content) return element("div", caption);
  const button = element("button", [thumbnail(card), ...caption]);
  button.dataset.path = card.path;
  button.onclick = () => {
    opened = card;
    location.hash = "one/listed";
  };
  return button;
}

async function showList(start = browsed.start) {
  const form = byId("browse-filters"), mine = ++latestList, list = await listOf(form, { start });
  if (mine !== latestList) return;
  const { cards, total, reasons } = browsed = list, end = list.start + cards.length, { label, reason } = form.elements;
  fillSelect(label, [["", "any"], ...[...job.classes.keys(), -1, -2].map((code) => [code, nameOf(code)])]);
  fillSelect(reason, [["", "any"], ...[...new Set([...reasons, reason.value])].filter(Boolean).map((why) => [why, why])]);
  byId("found").replaceChildren(...cards.map(tile));
  setText("place", total ? `${count(list.start + 1)} to ${count(end)} of ${count(total)}` : "No images");
  byId("previous").disabled = !list.start;
  byId("next").disabled = end === total;
  [...byId("found").children].find((button) => opened && button.dataset.path === opened.path)?.focus();
  opened = null;
}

const relist = (start) => showList(start).catch((error) => complain({ action: error.message }));
byId("browse-filters").oninput = () => relist(0);
byId("previous").onclick = () => relist(browsed.start - browsed.size);
byId("next").onclick = () => relist(browsed.start + browsed.size);

// ---- Classes

const nameClass = (name, place) => act(async () => {
  setText("spoken", "The model is learning the name.");
  await askForCards("classes", { name, place });
  prepared.clear();
  byId("add").reset();
  showClasses();
  (byId("renames").children[place] ?? byId("add")).elements[0].focus();
  setText("spoken", `Saved the class ${name}.`);
});

function showClasses() {
  byId("renames").replaceChildren(...job.classes.map((name, place) => {
    const input = element("input", [], { value: name, required: true, ariaLabel: `New name for ${name}` });
    return element("form", [input, element("button", ["Rename"])], { onsubmit: () => nameClass(input.value, place) });
  }));
}

byId("add").onsubmit = () => nameClass(byId("add").elements.name.value);
addEventListener("submit", (event) => event.preventDefault());

// ---- Views and keys

const VIEWS = {
  one: () => showCard(isFromList ? opened : job.cards[0]),
  grid: () => showGrid().then(() => byId("grid").focus()),
  browse: () => showList(),
  classes: showClasses,
};
const view = () => Object.keys(VIEWS).find((name) => location.hash.startsWith(`#${name}`)) ?? "one";

async function showView() {
  current = null;
  isFromList = location.hash === "#one/listed" && !!opened;
  const { folder, sheet } = await askForCards("next");
  job.sheet = sheet;
  document.title = byId("title").textContent = `Review of ${folder}`;
  byId("undo").disabled = !history.read().length;
  for (const section of document.querySelectorAll("main > section")) section.hidden = section.id !== `${view()}-view` || view() === "one";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view()}` ? "page" : null;
  await VIEWS[view()]();
}

addEventListener("keydown", (event) => {
  const { key, target } = event, isTyping = target.matches("input:not([type=checkbox]), select");
  if ((event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph") || event.isComposing) return;
  let action = key === "Backspace" && !isTyping && undo;
  if (view() === "one" && current) action ||= keyForOne(event);
  if (view() === "grid" || view() === "browse") action ||= keyForTiles(event, byId(view() === "grid" ? "grid" : "found"));
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || view() !== "one" && key.startsWith("Arrow")) action(); // a held key answers once
});

let shownHash = null;
function keepUp() {
  if (shownHash !== location.hash) act(() => (shownHash = location.hash, showView()));
  else if (view() === "one" && !current && !isBusy && job.status?.looks) {
    ask("next").then(({ cards }) => cards.length && !current && act(showView), () => {});
  }
}
addEventListener("hashchange", keepUp);
setInterval(keepUp, 100);
setInterval(() => document.hidden || refreshStatus(), 1000);
keepUp();
