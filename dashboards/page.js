// A table's header changes the URL, and Streamlit draws the page again as it does for the Back button.
// A link would reload the whole page and lose the scroll position.
if (!window.cacheledgerSorts) {
  window.cacheledgerSorts = true;
  document.addEventListener("click", (event) => {
    const header = event.target.closest?.("button[data-query]");
    if (header) {
      history.pushState({}, "", location.pathname + header.dataset.query);
      dispatchEvent(new PopStateEvent("popstate"));
    }
  });
}

// With no login, a link starts a new session. The browser keeps the typed name, so that it is asked once.
if (!window.cacheledgerKeepsName) {
  window.cacheledgerKeepsName = true;
  document.addEventListener("input", (event) => {
    if (event.target.closest?.(".st-key-author-name")) {
      const name = encodeURIComponent(event.target.value);
      document.cookie = `author-name=${name}; Path=/; Max-Age=2592000; SameSite=Strict`;
    }
  });
}
