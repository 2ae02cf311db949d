// Search, sorting, links and the larger view. Without this script every class is listed, and still opens.
const FIRST_ROWS = 15;
const find = (selector) => document.querySelector(selector);
const [search, list, showAll, dialog] = ["[type=search]", "#rows", "#all", "dialog"].map(find);

// "Cafe bar" finds "café_bar".
const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replace(/[\s_]+/g, " ").trim().toLowerCase();
const rows = [...list.children].map((element) => {
  const [label, ...figures] = element.firstElementChild.children;
  const name = plain(label.firstElementChild.textContent);
  return { element, name, values: [name, ...figures.map((cell) => parseFloat(cell.textContent))] };
});
let limit = FIRST_ROWS;

function show(pinned) {
  const wanted = plain(search.value);
  const matches = rows.filter((row) => row.name.includes(wanted));
  const exact = matches.find((row) => row.name === wanted);
  const listed = new Set(matches.slice(0, limit));
  for (const row of rows) row.element.hidden = !(listed.has(row) || row === exact || row.element === pinned);
  const count = rows.filter((row) => !row.element.hidden).length;
  showAll.hidden = count >= matches.length;
  find("#status").textContent = !matches.length ? "No class has that in its name."
    : showAll.hidden ? "" : `${count} of ${matches.length.toLocaleString("en")} classes.`;
  return (exact ?? matches[0])?.element;
}

function goTo(element) {
  if (element?.parentElement === list) {
    show(element);
    element.open = true;
  }
  element?.scrollIntoView();
  (element?.id === "classes" ? search : element?.firstElementChild)?.focus({ preventScroll: true });
}

search.hidden = false;
search.addEventListener("input", () => show());
search.addEventListener("keyup", (event) => event.key === "Enter" && goTo(show()));
showAll.addEventListener("click", () => {
  limit = Infinity;
  show();
});

const headers = [...find(".head").children];
headers.forEach((header, column) => header.addEventListener("click", () => {
  const sign = header.dataset.order === "ascending" ? -1 : 1;
  for (const other of headers) delete other.dataset.order;
  header.dataset.order = sign > 0 ? "ascending" : "descending";
  rows.sort(({ values: { [column]: a } }, { values: { [column]: b } }) =>
    column ? isNaN(a) - isNaN(b) || sign * (a - b) || 0 : sign * a.localeCompare(b, "en", { numeric: true }));
  list.append(...rows.map((row) => row.element));
  show();
}));

let enlarged;
function enlarge(figure) {
  enlarged = figure;
  const copy = figure.cloneNode(true);
  copy.removeAttribute("tabindex");
  dialog.lastElementChild.replaceWith(copy);
  if (!dialog.open) dialog.showModal();
}

function leaf(step) {
  const figures = [...enlarged.closest("details").querySelectorAll("figure")];
  enlarge(figures.at((figures.indexOf(enlarged) + step) % figures.length));
}

document.addEventListener("click", (event) => {
  const [link, figure, button] = ["a", "#rows figure", "dialog button"].map((kind) => event.target.closest(kind));
  if (link) {
    event.preventDefault(); // a sandboxed frame, such as MLflow's, may not follow even a link to itself
    const target = find(link.getAttribute("href"));
    if (target.hidden) search.value = "";
    goTo(target);
  } else if (figure) enlarge(figure);
  else if (button?.value) leaf(Number(button.value));
  else if (button || event.target === dialog) dialog.close();
});

document.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (dialog.open && step) leaf(step);
  else if (event.key === "Enter" && event.target.matches("figure")) {
    event.preventDefault(); // or it would also press the dialog's first button
    enlarge(event.target);
  }
});

show();
