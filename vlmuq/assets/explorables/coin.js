// The hidden coin. The maths mirrors vlmuq.bayes.coin.

function update(belief, likelihood) {
  const joint = belief.map((share, patch) => share * likelihood[patch]);
  const evidence = sum(joint);
  return joint.map((share) => share / evidence);
}

function draw(belief) {
  let rest = Math.random();
  const patch = belief.findIndex((share) => (rest -= share) < 0);
  return patch < 0 ? belief.length - 1 : patch;
}

function build({ prior, hit, false_alarm }) {
  let coin, belief, before, scans, holes;
  const [status, tally] = [message(), html("span")];
  const closed = (patch) => holes.includes(coin) || holes.includes(patch);
  const beepChance = (scanned, hiding) => (scanned === hiding ? hit : false_alarm);

  const patches = prior.map((_, patch) => {
    const action = (verb, act) =>
      fill(button(verb, () => closed(patch) || act(patch)), { "aria-label": `${verb} patch ${patch + 1}` });
    return {
      share: html("div"),
      now: html("div", { class: "now" }),
      before: html("div", { class: "before" }),
      turf: html("div"),
      buttons: [action("Scan", scan), action("Dig", dig)],
    };
  });

  function show(text) {
    patches.forEach((parts, patch) => {
      const state = !holes.includes(patch) ? "" : patch === coin ? "found" : "empty";
      parts.share.replaceChildren(readout("belief", belief[patch], percent(belief[patch])));
      parts.now.style.height = percent(belief[patch]);
      parts.before.style.height = percent(before[patch]);
      parts.turf.className = `turf ${state}`;
      parts.turf.textContent = { found: "coin", empty: "hole" }[state] ?? patch + 1;
      // A truly disabled button would drop the keyboard's focus.
      for (const each of parts.buttons) each.setAttribute("aria-disabled", closed(patch));
    });
    tally.textContent = `Scans: ${scans}. Holes: ${holes.length}. Dashes mark the belief one step ago.`;
    status.textContent = text;
  }

  function observe(news, patch, likelihood) {
    [before, belief] = [belief, update(belief, likelihood)];
    show(`${news} Belief in patch ${patch + 1} went from ${percent(before[patch])} to ${percent(belief[patch])}.`);
  }

  function scan(patch) {
    const beep = Math.random() < beepChance(patch, coin);
    const chances = prior.map((_, hiding) => beepChance(patch, hiding));
    scans += 1;
    observe(beep ? "Beep!" : "Silence.", patch, beep ? chances : chances.map((chance) => 1 - chance));
  }

  function dig(patch) {
    const found = patch === coin;
    holes.push(patch);
    observe(found ? "The coin!" : "Only earth.", patch, prior.map((_, hiding) => +((hiding === patch) === found)));
  }

  function hide() {
    [coin, belief, before, scans, holes] = [draw(prior), prior, prior, 0, []];
    show("A coin lies under one patch. Each bar is your belief that it is there.");
  }

  hide();
  const columns = patches.map(({ share, now, before, turf, buttons }) =>
    html("div", { class: "patch" }, share, html("div", { class: "gauge" }, now, before), turf, ...buttons));
  return [html("div", { class: "lawn" }, ...columns), status, row(button("Hide a new coin", hide), tally)];
}
