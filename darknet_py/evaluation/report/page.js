// Draws the report from the JSON that contents.py makes. Text enters the page only through text nodes.
const report = JSON.parse(document.getElementById("data").textContent);
const BACKGROUND = -1;
const MATRIX_CELL_PIXELS = 42;
const MOST_CONFUSIONS = 25;
const MOST_NAMED_BOXES = 30; // in a picture with more, names would hide it

const KINDS = {
  correct: ["Correct", "The right class, and enough overlap"],
  localisation: ["Localisation", "The right class, but too little overlap"],
  wrong_class: ["Wrong class", "On an object of another class"],
  class_and_place: ["Class and place", "Partly on an object of another class"],
  duplicate: ["Duplicate", "On an object that was already found"],
  background: ["Background", "On nothing that is labelled"],
  missed: ["Missed", "Labels not found. The cost is of those that no box comes near."],
};
const MISTAKES = {
  missing: "Label missing",
  wrong_class: "Wrong class",
  misplaced: "Box misplaced",
  nothing_there: "Nothing there",
  repeated: "Labelled twice",
};

// Elements and text

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(1)}%`);
const twoPlaces = (number) => number?.toFixed(2) ?? "–";
const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
const nameOf = (classId) => report.names[classId];
const nameTag = (text) => html("span", { class: "name", title: text }, text);

function fill(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else element.setAttribute(key, value);
  }
  element.append(...children.flat());
  return element;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function table(headings, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  const body = rows.map((cells) => row("td", cells));
  return html("table", {}, html("thead", {}, row("th", headings)), html("tbody", {}, body));
}

function bar(share, text) {
  return html("span", { class: "bar" }, html("i", { style: `width:${100 * share}%` }), text);
}

function setOptions(id, pairs, onChange) {
  byId(id).replaceChildren(...pairs.map(([value, text]) => html("option", { value }, text)));
  byId(id).addEventListener("change", onChange);
}

// Images and their boxes. A box's `actual` and `detected` are its row and column in the confusion matrix.

function readImage([file, labelFile, width, height, detections, truths, difficult, picture]) {
  const [folder, name] = file;
  const image = { name, width, height, picture };
  image.path = report.folders[folder].text + name;
  image.url = report.folders[folder].url + encodeURIComponent(name.replace(/\p{Surrogate}/gu, "?"));
  image.labelFile = report.folders[labelFile[0]].text + labelFile[1];
  image.detections = detections.map((row) => {
    const [classId, actual, kindIndex, confidence, iou] = row.slice(4);
    const kind = report.kinds[kindIndex].word;
    const wrong = kind !== "correct";
    return { image, role: "detection", xyxy: row, classId, actual, detected: classId, kind, wrong, confidence, iou };
  });
  image.truths = truths.map((row) => {
    const [classId, detected] = row.slice(4);
    const wrong = detected !== classId;
    return { image, role: "truth", xyxy: row, classId, actual: classId, detected, kind: wrong && "missed", wrong };
  });
  image.difficult = difficult.map((xyxy) => ({ image, role: "difficult", xyxy }));
  return image;
}

const images = report.images.map(readImage);
const allBoxes = images.flatMap((image) => [...image.detections, ...image.truths]);
allBoxes.sort((a, b) => (b.confidence ?? 0) - (a.confidence ?? 0));

function shortCaption(box) {
  if (box.role === "difficult") return "difficult";
  return box.role === "truth" ? nameOf(box.classId) : `${nameOf(box.classId)} ${box.confidence}%`;
}

function verdict(box) {
  if (box.role === "difficult") return "Not scored";
  if (box.role === "truth") {
    if (!box.wrong) return "Found";
    return box.detected === BACKGROUND ? "Missed" : `Taken for ${nameOf(box.detected)}`;
  }
  if (box.wrong && box.actual !== BACKGROUND) return `Labelled ${nameOf(box.actual)}`;
  return box.kind === "background" ? "Background" : `${KINDS[box.kind][0]}, IoU ${twoPlaces(box.iou / 100)}`;
}

// A view of the image around some boxes, with room to see what they lie on.
function viewAround(image, boxes, aspect) {
  const edge = (index, pick, limit) => Math.min(Math.max(pick(...boxes.map((box) => box.xyxy[index])), 0), limit);
  const left = edge(0, Math.min, image.width);
  const top = edge(1, Math.min, image.height);
  const right = edge(2, Math.max, image.width);
  const bottom = edge(3, Math.max, image.height);
  const least = Math.max(image.width, image.height) / 8;
  const side = Math.max(1.7 * (right - left), 1.7 * (bottom - top) * aspect, least);
  const width = Math.min(side, image.width);
  const height = Math.min(side / aspect, image.height);
  const start = (centre, length, limit) => Math.min(Math.max(centre - length / 2, 0), limit - length);
  return [start((left + right) / 2, width, image.width), start((top + bottom) / 2, height, image.height), width, height];
}

function drawBox(box, emphasis, fontSize) {
  const [left, top, right, bottom] = box.xyxy;
  const shape = { x: left, y: top, width: right - left, height: bottom - top };
  const group = svg(
    "g",
    { class: `${box.role} ${box.wrong ? "wrong" : ""} ${emphasis}` },
    svg("title", {}, `${shortCaption(box)}: ${verdict(box)}`),
    svg("rect", { ...shape, class: "outline" }), // so that the colour shows on any photo
    svg("rect", shape),
  );
  if (fontSize) {
    // A label's name goes at the bottom and a detection's at the top, since the two boxes often coincide.
    const y = box.role === "detection" ? Math.max(top, 0) + fontSize : Math.min(bottom, box.image.height) - fontSize / 3;
    group.append(svg("text", { x: Math.max(left, 0) + fontSize / 4, y, "font-size": fontSize }, shortCaption(box)));
  }
  return group;
}

function drawPicture(image, { focus = [], view = [0, 0, image.width, image.height], fontSize = 0 }) {
  const [x, y, width, height] = view;
  const inView = ({ xyxy }) => xyxy[0] < x + width && xyxy[2] > x && xyxy[1] < y + height && xyxy[3] > y;
  const others = [...image.difficult, ...image.detections, ...image.truths].filter((box) => !focus.includes(box));
  const shown = others.filter(inView).sort((a, b) => Boolean(a.wrong) - Boolean(b.wrong));
  const wrong = shown.filter((box) => box.wrong);
  const named = new Set([shown, wrong].find((boxes) => boxes.length <= MOST_NAMED_BOXES));
  const photo = svg("image", {
    href: image.picture ?? image.url,
    width: image.width,
    height: image.height,
    preserveAspectRatio: "none",
    onerror: () => picture.replaceWith(html("p", { class: "note" }, `The browser cannot open ${image.path}`)),
  });
  const clipped = svg(
    "svg",
    { x, y, width, height, viewBox: view.join(" ") },
    photo,
    shown.map((box) => drawBox(box, focus.length ? "aside" : "", named.has(box) && fontSize)),
    focus.map((box) => drawBox(box, "focus", fontSize)),
  );
  const picture = svg("svg", { class: "picture", viewBox: view.join(" ") }, clipped);
  return picture;
}

// Galleries. An entry has an `image`, the boxes in `focus`, a `caption()` and perhaps a label file's `line`.

let usesDisk = false; // images that the page does not hold are opened only once the reader asks
const redraws = new Map();

function gallery(id, entries, { summary, pageSize, aspect, shown = pageSize }) {
  const held = entries.filter((entry) => entry.image.picture);
  const usable = usesDisk ? [...held, ...entries.filter((entry) => !entry.image.picture)] : held;
  const redraw = (more) => gallery(id, entries, { summary, pageSize, aspect, shown: more });
  redraws.set(id, () => redraw(shown));

  const cards = usable.slice(0, shown).map((entry, index) => {
    const view = aspect && viewAround(entry.image, entry.focus, aspect);
    const picture = drawPicture(entry.image, { focus: entry.focus, view });
    const open = { "aria-label": `Open ${entry.image.name}`, onclick: () => openViewer(usable, index) };
    return html("figure", {}, html("button", open, picture), html("figcaption", {}, entry.caption()));
  });
  const controls = [];
  if (usable.length > shown) {
    const text = `Show more (${count(usable.length - shown)} left)`;
    controls.push(html("button", { onclick: () => redraw(shown + 2 * pageSize) }, text));
  }
  if (usable.length < entries.length) {
    const onclick = () => {
      usesDisk = true;
      redraws.forEach((again) => again());
    };
    const text = `Add ${count(entries.length - usable.length)} from the dataset's own files`;
    controls.push(html("button", { onclick }, text), html("span", { class: "note" }, "The page holds only some images."));
  }
  const grid = html("div", { class: "gallery" }, cards);
  byId(id).replaceChildren(html("p", { role: "status" }, summary), grid, html("p", { class: "controls" }, controls));
}

function labelPlace({ image, line }) {
  return html("span", { class: "path" }, line ? `${image.labelFile}:${line}` : image.labelFile);
}

function openViewer(entries, index) {
  const { image, focus, caption, line } = entries[index];
  const viewer = byId("viewer");
  if (!viewer.open) viewer.showModal();
  const scale = Math.min(byId("viewed").clientWidth / image.width, (0.7 * innerHeight) / image.height);
  byId("viewed").replaceChildren(
    drawPicture(image, { focus, fontSize: 13 / scale }),
    html("p", {}, caption().filter((part) => part.className !== "path")),
    html("p", {}, html("small", {}, "Image"), html("span", { class: "path" }, image.path)),
    html("p", {}, html("small", {}, "Label file"), labelPlace({ image, line })),
  );
  for (const [id, step] of [["previous", -1], ["next", 1]]) {
    byId(id).onclick = () => openViewer(entries, (index + step + entries.length) % entries.length);
  }
}

function setUpViewer() {
  const viewer = byId("viewer");
  byId("close").onclick = () => viewer.close();
  viewer.addEventListener("keydown", ({ key }) => byId({ ArrowLeft: "previous", ArrowRight: "next" }[key])?.click());
  const key = [
    ["truth", "Label, found"],
    ["truth wrong", "Label, missed"],
    ["detection", "Detection, correct"],
    ["detection wrong", "Detection, false"],
  ];
  if (images.some((image) => image.difficult.length)) key.push(["difficult", "Difficult, not scored"]);
  for (const place of document.querySelectorAll(".key")) {
    place.append(...key.map(([style, text]) => html("span", {}, html("i", { class: style }), text)));
  }
}

// The boxes

function showBoxes(isWanted, title) {
  const entries = allBoxes.filter(isWanted).map((box) => ({
    image: box.image,
    focus: [box],
    caption: () => [html("b", {}, shortCaption(box)), html("small", {}, verdict(box))],
  }));
  let summary = `${title}: ${plural(entries.length, "box", "boxes")}`;
  if (images.length < report.imageCount) {
    summary += ` in the ${count(images.length)} of ${count(report.imageCount)} images that the page has room to list`;
  }
  gallery("box-gallery", entries, { summary: `${summary}.`, pageSize: 24, aspect: 1 });
}

function showChosenBoxes() {
  const kind = byId("box-kind").value || "false";
  const classId = byId("box-class").value || "all";
  byId("box-kind").value = kind;
  byId("box-class").value = classId;
  const isOfKind = (box) => (kind === "false" ? box.role === "detection" && box.wrong : box.kind === kind);
  const isOfClass = (box) => classId === "all" || box.classId === Number(classId);
  const title = ["box-kind", "box-class"].map((id) => byId(id).selectedOptions[0].text).join(", ");
  showBoxes((box) => isOfKind(box) && isOfClass(box), title);
}

function boxLink(number, kind, classId = "all") {
  const onclick = () => {
    byId("box-kind").value = kind;
    byId("box-class").value = classId;
    showChosenBoxes();
    location.hash = "boxes";
    byId("boxes").scrollIntoView();
  };
  return number ? html("button", { onclick }, count(number)) : "0";
}

function cellTitle(actual, detected) {
  if (actual === BACKGROUND) return `False ${nameOf(detected)}`;
  if (detected === BACKGROUND) return `Missed ${nameOf(actual)}`;
  return actual === detected ? `Correct ${nameOf(actual)}` : `${nameOf(actual)} taken for ${nameOf(detected)}`;
}

function cellLink([actual, detected, number], style = "") {
  const role = detected === BACKGROUND ? "truth" : "detection";
  const title = cellTitle(actual, detected);
  const onclick = () => {
    byId("box-kind").value = "";
    byId("box-class").value = "";
    showBoxes((box) => box.role === role && box.actual === actual && box.detected === detected, title);
    location.hash = "boxes";
    byId("boxes").scrollIntoView();
  };
  return html("button", { onclick, title, style }, count(number));
}

// The sections

function showFigures() {
  const objects = report.classes.reduce((sum, entry) => sum + entry.truths, 0);
  const suspects = Object.values(report.suspectCounts).reduce((sum, number) => sum + number, 0);
  byId("about").append(
    report.model,
    html("br"),
    `${report.data}: ${plural(report.imageCount, "image")}, ${plural(objects, "labelled object")}. `,
    `Counts are of detections above confidence ${report.thresh}.`,
  );
  const precisionAndRecall = `precision ${twoPlaces(report.precision)}, recall ${twoPlaces(report.recall)}`;
  const figures = [
    ["#classes", "mAP", percent(report.map), `at IoU ${report.iouThresh}`],
    ["#errors", `F1 at -thresh ${report.thresh}`, twoPlaces(report.f1), precisionAndRecall],
    ["#threshold", "Best F1", twoPlaces(report.best?.f1), report.best ? `at -thresh ${report.best.thresh}` : ""],
    ["#labels", "Likely label mistakes", count(suspects), "to look at"],
  ];
  for (const [href, title, value, note] of figures) {
    byId("figures").append(html("a", { href }, title, html("b", {}, value), html("small", {}, note)));
  }
}

function showKinds() {
  const largest = Math.max(...report.kinds.map((kind) => kind.cost), 1e-9);
  const detections = report.kinds.reduce((sum, kind) => sum + (kind.word === "missed" ? 0 : kind.total), 0);
  const rows = report.kinds.map(({ word, total, cost }) => [
    [html("b", {}, KINDS[word][0]), html("small", {}, KINDS[word][1])],
    boxLink(total, word),
    word === "missed" || !detections ? "" : percent(total / detections),
    word === "correct" ? "" : bar(cost / largest, (100 * Math.max(cost, 0)).toFixed(1)),
  ]);
  byId("kinds").append(table(["Kind", "Count", "Share", "Cost in mAP"], rows));

  const sizes = ["Small, under 32×32 pixels", "Medium", "Large, from 96×96"];
  const sizeRows = report.sizes.map(({ truths, map }, index) => [sizes[index], count(truths), bar(map, percent(map))]);
  byId("sizes").append(table(["Area", "Objects", "mAP"], sizeRows));
}

function showCurve() {
  const chosen = byId("curve-class").value;
  const { curve, best } = chosen === "all" ? report : report.classes.find((entry) => entry.id === Number(chosen));
  const width = byId("chart").clientWidth;
  const [left, right, top, bottom] = [30, width - 10, 8, 178];
  const x = (share) => left + share * (right - left);
  const y = (share) => bottom - share * (bottom - top);
  const chart = svg("svg", { viewBox: `0 0 ${width} ${bottom + 36}`, role: "img", "aria-label": "F1 by threshold" });
  for (const tick of [0, 0.2, 0.4, 0.6, 0.8, 1]) {
    chart.append(
      svg("line", { x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, `${tick}`),
      svg("text", { x: x(tick), y: bottom + 16, "text-anchor": "middle" }, `${tick}`),
    );
  }
  const legend = "Threshold (blue: F1, grey: precision, dashed: recall)";
  chart.append(svg("text", { x: x(0.5), y: bottom + 32, "text-anchor": "middle" }, legend));
  for (const name of ["precision", "recall", "f1"]) {
    const points = report.thresholds.map((thresh, step) => `${x(thresh)},${y(curve[name][step])}`);
    const defined = points.filter((_, step) => name !== "precision" || curve.recall[step] > 0);
    chart.append(svg("polyline", { class: name, points: defined.join(" ") }));
  }
  const cursor = svg("line", { class: "cursor", y1: top, y2: bottom });
  chart.append(cursor);
  if (best) chart.append(svg("circle", { cx: x(best.thresh), cy: y(best.f1), r: 5 }));

  function readAt(wanted) {
    const distances = report.thresholds.map((thresh) => Math.abs(thresh - wanted));
    const step = distances.indexOf(Math.min(...distances));
    const thresh = report.thresholds[step];
    fill(cursor, { x1: x(thresh), x2: x(thresh) }, []);
    const [f1, precision, recall] = [curve.f1, curve.precision, curve.recall].map((values) => twoPlaces(values[step]));
    byId("readout").textContent = `At ${twoPlaces(thresh)}: F1 ${f1}, precision ${precision}, recall ${recall}`;
  }
  chart.addEventListener("pointermove", ({ clientX }) => {
    readAt((clientX - chart.getBoundingClientRect().left - left) / (right - left));
  });
  readAt(report.thresh);
  byId("curve-best").textContent = best ? `Best: -thresh ${best.thresh}, F1 ${twoPlaces(best.f1)}` : "Nothing was found.";
  byId("chart").replaceChildren(chart);
}

const CLASS_COLUMNS = [
  { title: "Class", value: (entry) => entry.id, cell: (id) => nameTag(nameOf(id)) },
  { title: "AP", value: (entry) => entry.ap, cell: (ap) => bar(ap, percent(ap)) },
  { title: "Objects", value: (entry) => entry.truths, cell: count },
  { title: "Correct", value: (entry) => entry.tp, cell: (number, id) => boxLink(number, "correct", id) },
  { title: "False", value: (entry) => entry.fp, cell: (number, id) => boxLink(number, "false", id) },
  { title: "Missed", value: (entry) => entry.truths - entry.tp, cell: (number, id) => boxLink(number, "missed", id) },
  { title: "Best -thresh", value: (entry) => entry.best?.thresh, cell: twoPlaces },
  { title: "F1 there", value: (entry) => entry.best?.f1, cell: twoPlaces },
  { title: "AP small", value: (entry) => entry.bySize[0], cell: percent },
  { title: "AP medium", value: (entry) => entry.bySize[1], cell: percent },
  { title: "AP large", value: (entry) => entry.bySize[2], cell: percent },
];

function showClasses(sortedBy = CLASS_COLUMNS[0], direction = 1) {
  const rank = (entry) => direction * (sortedBy.value(entry) ?? -1);
  const sorted = [...report.classes].sort((a, b) => rank(a) - rank(b));
  const headings = CLASS_COLUMNS.map((column) => {
    const isSorted = column === sortedBy;
    const arrow = direction > 0 ? " ↑" : " ↓";
    const onclick = () => showClasses(column, isSorted ? -direction : -1);
    return html("button", { onclick }, column.title, isSorted ? arrow : "");
  });
  const rows = sorted.map((entry) => CLASS_COLUMNS.map(({ value, cell }) => cell(value(entry), entry.id)));
  byId("class-table").replaceChildren(table(headings, rows));
  const absent = report.names.length - report.classes.filter((entry) => entry.truths).length;
  const note = `${plural(absent, "class has", "classes have")} no objects here. Each counts as 0 in mAP, as in Darknet.`;
  if (absent) byId("class-table").append(html("p", { class: "note" }, note));
}

function showConfusion() {
  const hasRoom = (report.classes.length + 4) * MATRIX_CELL_PIXELS <= byId("confusion").clientWidth;
  if (!hasRoom) {
    const wrong = report.cells.filter(([actual, detected]) => actual !== detected).slice(0, MOST_CONFUSIONS);
    const rows = wrong.map((cell) => [cellTitle(cell[0], cell[1]), cellLink(cell)]);
    byId("confusion").append(table(["The commonest errors", "Count"], rows));
    return;
  }
  const ids = [...report.classes.map((entry) => entry.id), BACKGROUND];
  const heading = (id, last) => html("th", {}, nameTag(id === BACKGROUND ? last : nameOf(id)));
  const rows = ids.map((actual) => {
    const cells = report.cells.filter((cell) => cell[0] === actual);
    const total = cells.reduce((sum, cell) => sum + cell[2], 0);
    const links = ids.map((detected) => {
      const cell = cells.find((other) => other[1] === detected);
      if (!cell) return html("td");
      const colour = actual === detected ? "40 120 220" : "235 90 35";
      return html("td", {}, cellLink(cell, `background:rgb(${colour} / ${0.1 + (0.5 * cell[2]) / total})`));
    });
    return html("tr", {}, heading(actual, "(background)"), links);
  });
  const corner = html("th", {}, html("small", {}, "Labelled ↓  Detected →"));
  const head = html("thead", {}, html("tr", {}, corner, ids.map((id) => heading(id, "(missed)"))));
  byId("confusion").append(html("table", { class: ids.length > 7 ? "matrix many" : "matrix" }, head, html("tbody", {}, rows)));
}

function showWorst() {
  const wanted = byId("worst-name").value.toLowerCase();
  const wrong = (boxes) => boxes.filter((box) => box.wrong).length;
  const hasErrors = (image) => wrong(image.detections) + wrong(image.truths) > 0;
  const chosen = images.filter((image) => (wanted ? image.name.toLowerCase().includes(wanted) : hasErrors(image)));
  const entries = chosen.map((image) => ({
    image,
    focus: [],
    caption: () => [
      html("b", {}, image.name),
      html("small", {}, `${wrong(image.detections)} false, ${wrong(image.truths)} missed of ${image.truths.length}`),
    ],
  }));
  const overall = `Errors are in ${count(report.imagesWithErrors)} of ${plural(report.imageCount, "image")}.`;
  const summary = wanted ? `${plural(entries.length, "image")} with that name.` : overall;
  gallery("worst-gallery", entries, { summary, pageSize: 6 });
}

function describeSuspect(mistake, truth, detection) {
  const label = truth && `Labelled ${shortCaption(truth)}`;
  if (mistake === "missing") return `No label, and the detector sees ${shortCaption(detection)}`;
  if (mistake === "nothing_there") return `${label}, where the detector sees none`;
  if (mistake === "repeated") return `${label}, on top of another such label`;
  return `${label}, and the detector sees ${shortCaption(detection)}`;
}

function showSuspects() {
  const chosen = byId("mistake").value;
  const isChosen = (mistake) => chosen === "all" || mistake === chosen;
  const suspects = report.suspects.filter(({ mistake }) => isChosen(mistake));
  const entries = suspects.map((suspect) => {
    const image = images[suspect.image];
    const truth = image.truths[suspect.truth];
    const detection = image.detections[suspect.detection];
    const caption = () => [
      html("b", {}, MISTAKES[suspect.mistake]),
      html("small", {}, `${describeSuspect(suspect.mistake, truth, detection)}, in ${image.name}`),
      labelPlace({ image, line: suspect.line }),
    ];
    return { image, focus: [detection, truth].filter(Boolean), line: suspect.line, caption };
  });
  const counts = Object.entries(report.suspectCounts).filter(([mistake]) => isChosen(mistake));
  const total = counts.reduce((sum, [, number]) => sum + number, 0);
  const summary = entries.length < total ? `The likeliest ${count(entries.length)} of ${count(total)}.` : `${count(total)} found.`;
  gallery("suspect-gallery", entries, { summary, pageSize: 8, aspect: 4 / 3 });
}

const classOptions = (entries) => [["all", "all classes"], ...entries.map(({ id }) => [id, nameOf(id)])];
const kindOptions = Object.entries(KINDS).map(([word, [title]]) => [word, title]);
const mistakeOptions = Object.entries(report.suspectCounts).map(([word, number]) => [word, `${MISTAKES[word]} (${count(number)})`]);
setOptions("curve-class", classOptions(report.classes.filter((entry) => entry.curve)), showCurve);
setOptions("box-kind", [["false", "False detections"], ...kindOptions], showChosenBoxes);
setOptions("box-class", classOptions(report.classes), showChosenBoxes);
setOptions("mistake", [["all", "All kinds"], ...mistakeOptions], showSuspects);
byId("worst-name").addEventListener("input", showWorst);
addEventListener("resize", showCurve);

setUpViewer();
showFigures();
showKinds();
showCurve();
showClasses();
showConfusion();
showChosenBoxes();
showWorst();
showSuspects();
