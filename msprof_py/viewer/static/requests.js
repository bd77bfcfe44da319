// Asking the server. An answer from a newer database than the page's makes the page load itself again.
import { enlivenTables } from "../../present/html/tables.js";

const status = document.getElementById("status");
export const settings = { own_clocks: false };

export async function ask(question, message = {}) {
  const body = JSON.stringify({ ...message, ...settings });
  const response = await fetch(`/api/${question}${location.search}`, { method: "POST", body }).catch(() => null);
  if (!response?.headers.has("X-Generation"))
    throw new Error("The viewer has stopped. Start it again, and open its new address.");
  if (response.headers.get("X-Generation") !== document.querySelector(".viewer").dataset.generation) location.reload();
  const answer = await response.json();
  if (answer?.error) throw new Error(answer.error);
  status.value = "";
  return answer;
}

export const complain = (error) => {
  status.value = error.message;
};

export function say(box, text) {
  box.turn = null;
  box.replaceChildren(Object.assign(document.createElement("p"), { className: "quiet", textContent: text }));
}

// Fills a box with the server's HTML, in which all text from the profile is escaped. Only the latest request counts.
export async function fill(box, asking) {
  say(box, "Working…");
  box.turn = asking;
  try {
    const html = await asking;
    if (box.turn !== asking) return;
    box.innerHTML = html;
    enlivenTables(box);
  } catch (error) {
    if (box.turn === asking) say(box, error.message);
  }
}
