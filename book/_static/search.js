// Adds to each search result the sentence of its page that best matches the query.
// The build writes PARAGRAPHS, which maps each page's name to its prose.
document.addEventListener("DOMContentLoaded", () => {
  const normalise = (text) =>
    text.normalize("NFKC").toLowerCase().replaceAll(/h_0|hubble constant/g, "h0");
  const query = normalise(new URLSearchParams(location.search).get("q") ?? "").trim();
  const stemmer = new Stemmer();
  const terms = [query, ...query.split(/\s+/).map((word) => stemmer.stemWord(word))];
  const countMatches = (text) => terms.filter((term) => normalise(text).includes(term)).length;
  const segmenter = new Intl.Segmenter("en", { granularity: "sentence" });

  const addSnippet = (item) => {
    const page = item.querySelector("a").getAttribute("href").split(".html")[0];
    const sentences = (PARAGRAPHS[page] ?? [])
      .flatMap((paragraph) => [...segmenter.segment(paragraph)].map(({ segment }) => segment))
      .filter((sentence) => sentence.length > 30);
    // The sort is stable, so without a match the snippet is the page's first sentence.
    const [best] = sentences.sort((first, second) => countMatches(second) - countMatches(first));
    const snippet = Object.assign(document.createElement("p"), { className: "context" });
    item.appendChild(snippet).textContent = best ?? "";
  };

  // An API object's result, which has a <span>, already has a description.
  const results = document.getElementById("search-results");
  new MutationObserver(() =>
    results.querySelectorAll("li:not(:has(p, span))").forEach(addSnippet),
  ).observe(results, { childList: true, subtree: true });
});
