// Requests to the server. None waits for ever, and each failure has a message for the user.

// slowTimeout is a little longer than the server gives a change, or a read of a store.
export const slowTimeout = 310_000;

export async function request(path, { method = "GET", body, token = sessionStorage.token, timeout = slowTimeout, signal } = {}) {
  const headers = { "Content-Type": "application/json" };
  if (token && !/^[!-~]+$/.test(token)) throw Object.assign(new Error("a token has only ASCII characters, and no spaces"), { status: 401 });
  if (token) headers.Authorization = `Bearer ${token}`;
  const signals = [AbortSignal.timeout(timeout), ...(signal ? [signal] : [])];
  let response, content;
  try {
    response = await fetch(path, { method, headers, body: body && JSON.stringify(body), signal: AbortSignal.any(signals) });
    content = await response.blob();
  } catch {
    throw new Error(method === "GET" ? "the server does not answer" : "the server did not answer, so it is not known whether this was done");
  }
  if (response.ok) return content;
  throw Object.assign(new Error(await errorIn(content, response.status)), { status: response.status });
}

// A proxy's error is no JSON.
async function errorIn(content, status) {
  const fallback = `the server answered with status ${status}`;
  try {
    return JSON.parse(await content.text()).error ?? fallback;
  } catch {
    return fallback;
  }
}

export const read = async (path, options) => JSON.parse(await (await request(`api/v1/${path}`, options)).text());

export const send = (path, body) => read(path, { method: "POST", body });

// A link could not send the token, so a file is fetched and then saved.
export async function download(path, name) {
  const href = URL.createObjectURL(await request(`api/v1/${path}`));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// sentence makes one of a message from the server.
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
