// What every page runs.
import { drawChart } from "./charts.js";
import { all } from "./dom.js";
import { enlivenTables } from "./tables.js";
import { embed } from "./timeline/embedded.js";

enlivenTables(document);

// One figure at a time, after the text has been painted, so that the page can be read at once.
requestAnimationFrame(() =>
  setTimeout(async () => {
    window.Bokeh?.logger.set_level("warn");
    for (const figure of all("figure"))
      await (figure.matches(".steps") ? embed(figure) : drawChart(figure)).catch(reportError);
  }),
);
