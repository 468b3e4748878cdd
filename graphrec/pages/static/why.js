// Opens explanations over the page. Without this script, each is a page of its own.
(() => {
  const dialog = document.getElementById("why");
  const body = document.getElementById("why-body");
  let latest;

  async function ask(address) {
    latest = address;
    body.textContent = "Working it out…";
    dialog.showModal();
    try {
      const html = await (await fetch(address, { headers: { "X-Fragment": "1" } })).text();
      if (latest === address) body.innerHTML = html; // escaped by the server's templates
    } catch {
      body.textContent = "The server is not answering.";
    }
  }

  document.addEventListener("click", (event) => {
    if (event.target === dialog) return dialog.close();
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    const row = event.target.closest(".row[data-why]");
    if (row?.href) {
      event.preventDefault();
      ask(row.href);
    } else if (row) {
      body.replaceChildren(row.nextElementSibling.content.cloneNode(true));
      dialog.showModal();
    }
  });

  document.addEventListener("submit", (event) => {
    if (!event.target.matches("[data-why]")) return;
    event.preventDefault();
    ask(`${event.target.action}?${new URLSearchParams(new FormData(event.target))}`);
  });

  document.addEventListener("keydown", (event) => {
    const search = document.getElementById("search");
    if (event.key !== "/" || !search || event.target.matches("input, select")) return;
    event.preventDefault();
    search.select();
    search.focus();
  });

  // The first map and the first overview of a large log take a few seconds.
  addEventListener("beforeunload", () => document.body.classList.add("waiting"));
  addEventListener("pageshow", () => document.body.classList.remove("waiting"));
})();
