// What a reader would find wrong with the page as it is shown now: a list of sentences.
() => {
  const faults = [];
  const all = (selector) => [...document.querySelectorAll(selector)];
  const say = (fault, element) =>
    faults.push(`${fault}: <${element.localName}> ${element.textContent.trim().slice(0, 60)}`);
  const ancestors = (element) => (element ? [element, ...ancestors(element.parentElement)] : []);

  for (const maths of all(".math")) {
    if (!maths.querySelector("mjx-container")) say("maths is not typeset", maths);
    if (maths.querySelector("mjx-merror, mjx-mtext[style*='red']")) say("maths is wrong", maths);
  }
  for (const image of all("img")) {
    if (!image.naturalWidth) faults.push(`an image is missing: ${image.getAttribute("src")}`);
    if (image.matches("article *") && image.closest("a")?.href !== image.src)
      faults.push(`an image does not link to its full size: ${image.getAttribute("src")}`);
  }

  const width = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");
  const sticksOut = (element) => element.getBoundingClientRect().right > width + 1;
  const scrolls = (element) => /auto|scroll/.test(getComputedStyle(element).overflowX);
  const shown = all("article *:not(mjx-container *, svg *)").filter((element) =>
    element.checkVisibility({ visibilityProperty: true, opacityProperty: true }),
  );
  for (const element of shown) {
    if (!sticksOut(element)) continue;
    const inside = ancestors(element.parentElement).filter((up) => up.matches("article *"));
    if (!inside.some(scrolls) && !inside.some(sticksOut)) say("runs off the page", element);
  }
  for (const verdict of all("table.results strong").filter(sticksOut)) say("is hidden", verdict);

  // WCAG's contrast ratio, at its limit for large text. A canvas blends the translucent layers.
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const known = {};
  const luminance = (colours) => (known[colours] ??= blend(colours));
  const blend = (colours) => {
    for (canvas.fillStyle of ["white", ...colours]) canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => (v / 255) ** 2.2);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const hasText = (node) => node.nodeType === Node.TEXT_NODE && node.data.trim();
  for (const element of shown.filter((element) => [...element.childNodes].some(hasText))) {
    const layers = ancestors(element).reverse().map((up) => getComputedStyle(up).backgroundColor);
    const ratio = luminance([...layers, getComputedStyle(element).color]) / luminance(layers);
    if (Math.max(ratio, 1 / ratio) < 3) say("too faint", element);
  }
  return [...new Set(faults)];
}
