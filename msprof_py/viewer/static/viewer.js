// What every page of the viewer runs.
import { all } from "../../present/html/dom.js";
import { browse } from "./browse.js";
import { ask, fill } from "./requests.js";

const jobMenu = document.getElementById("job"),
  sqlForm = document.getElementById("sql");

jobMenu?.addEventListener("change", () => {
  const query = new URLSearchParams(location.search);
  query.set("job", jobMenu.value);
  location.assign(`?${query}`);
});

if (sqlForm) {
  const text = sqlForm.querySelector("textarea");
  sqlForm.onsubmit = (event) => {
    event.preventDefault();
    fill(sqlForm.lastElementChild, ask("sql", { sql: text.value }));
  };
  text.onkeydown = (event) =>
    void (event.key === "Enter" && (event.ctrlKey || event.metaKey) && sqlForm.requestSubmit());
} else if (document.querySelector(".timeline-page")) {
  browse();
} else if (!document.querySelector(".steps")) {
  for (const link of all("a[data-show]"))
    Object.assign(link, { hidden: false, href: `/${location.search}#show=${link.dataset.show}` });
}
