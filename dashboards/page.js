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
