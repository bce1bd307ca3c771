const EVERY = 5000;

// The page holds still while someone selects text, types, or is about to decide an approval.
const busy = () =>
  document.hidden || !getSelection().isCollapsed || document.querySelector("main input:focus, #approvals:hover, #approvals :focus");

async function refresh() {
  const lost = document.getElementById("lost");
  try {
    if (busy()) return;
    const reply = await fetch(location.href, { signal: AbortSignal.timeout(2 * EVERY) });
    if (reply.status === 401) return location.replace(location.pathname);
    const html = (await reply.text()).replace(/<style.*?<\/style>/s, "");
    const fresh = new DOMParser().parseFromString(html, "text/html").querySelector("main");
    if (!fresh) throw new Error("not the status page");
    if (busy()) return;
    const scrolled = document.querySelector("pre")?.scrollLeft;
    fresh.querySelector("details")?.toggleAttribute("open", !!document.querySelector("details[open]"));
    document.querySelector("main").replaceWith(fresh);
    document.querySelector("pre")?.scrollTo(scrolled, 0);
    lost.hidden = true;
  } catch {
    lost.hidden = false;
  } finally {
    setTimeout(refresh, EVERY);
  }
}

setTimeout(refresh, EVERY);
