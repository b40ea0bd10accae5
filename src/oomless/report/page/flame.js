const flame = document.querySelector(".flame"), status = document.querySelector("#flame-status");
const frames = [...flame.querySelectorAll(".frame")], search = document.querySelector("#flame-search");
const hint = "Click a frame to zoom in, and one above it to zoom out.";
const bytes = frame => Number(frame.dataset.bytes);
const size = count => count >= 2 ** 30 ? `${(count / 2 ** 30).toFixed(1)} GiB` : `${(count / 2 ** 20).toFixed(1)} MiB`;

flame.addEventListener("click", event => {
  const chosen = event.target.closest(".frame");
  for (const frame of chosen ? frames : []) {
    frame.hidden = !frame.contains(chosen) && !chosen.contains(frame);
  }
  if (chosen) status.textContent = chosen.firstElementChild.title;
});

search.addEventListener("input", () => {
  const wanted = search.value.trim().toLowerCase();
  let total = 0;
  for (const frame of frames) {
    const matches = wanted !== "" && frame.dataset.name.toLowerCase().includes(wanted);
    frame.classList.toggle("match", matches);
    if (matches && !frame.parentElement.closest(".match")) total += bytes(frame);
  }
  flame.classList.toggle("searched", wanted !== "");
  status.textContent = wanted ? `${size(total)} match, ${(100 * total / bytes(frames[0])).toFixed(1)}% of all` : hint;
});

search.hidden = false;
status.textContent = hint;
