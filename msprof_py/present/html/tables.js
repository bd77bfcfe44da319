// Sorting, searching and copying.
import { all } from "./dom.js";

function enliven(box) {
  const body = box.querySelector("tbody"),
    headings = all("th", box),
    search = box.querySelector("[type=search]");
  headings.forEach(
    (heading, column) =>
      (heading.onclick = () => {
        const figures = heading.matches(".figure");
        const sign = heading.ariaSort ? (heading.ariaSort === "ascending" ? -1 : 1) : figures ? -1 : 1;
        const compare = figures
          ? (a, b) => !a.dataset.n - !b.dataset.n || sign * (a.dataset.n - b.dataset.n)
          : (a, b) => sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
        body.replaceChildren(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column])));
        for (const other of headings) other.ariaSort = other !== heading ? null : sign > 0 ? "ascending" : "descending";
      }),
  );
  search?.addEventListener("input", () => {
    const words = search.value.toLowerCase().split(/\s+/),
      rows = [...body.rows];
    for (const row of rows) {
      const parts = [...row.cells].flatMap((cell) =>
        cell.querySelector("code") ? all("summary, code", cell) : [cell],
      );
      const text = parts
        .map((part) => part.textContent)
        .join(" ")
        .toLowerCase();
      row.hidden = !words.every((word) => text.includes(word));
    }
    const found = rows.filter((row) => !row.hidden).length;
    search.previousElementSibling.value = search.value && `${found} of ${rows.length} rows have “${search.value}”`;
  });
}

// A finding's link marks the rows that the finding names, and unfolds their table.
function leadToRows(link) {
  const place = document.getElementById(link.hash.slice(1)),
    words = link.closest(".finding").textContent;
  const names = (row) => (row.cells[0].querySelector("code") ?? row.cells[0]).textContent;
  const isNamed = (row) => names(row).length > 3 && words.includes(names(row).slice(0, 60));
  const meant = link.dataset.ranks.split(" "),
    isMeant = (row) => (place.id.startsWith("ranks") ? meant.includes(names(row)) : isNamed(row));
  link.onclick = () => {
    for (const row of all("tbody tr", place)) row.classList.toggle("meant", isMeant(row));
  };
}

export function enlivenTables(within) {
  for (const button of all(".copy", within)) {
    button.onclick = () => {
      getSelection().selectAllChildren(button.previousElementSibling);
      document.execCommand("copy"); // navigator.clipboard is absent from a page that is served over plain HTTP
    };
  }
  all(".table", within).forEach(enliven);
  all("a[data-ranks]", within).forEach(leadToRows);
}
