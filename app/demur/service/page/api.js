// Talk to the server. The API key lives only in this page's memory.

const RETRIES = 5;
let key = "";

export class KeyNeeded extends Error {}

export function useKey(value) {
  key = value.trim();
}

export async function listModels() {
  return (await call("models")).models;
}

// The file goes as the raw body, so its name stays in the browser.
export function predict(model, file) {
  return call(`models/${encodeURIComponent(model)}/predict?include=samples`, { method: "POST", body: file });
}

async function call(path, request = {}) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  for (let attempt = 0; ; attempt++) {
    const response = await fetch(path, { ...request, headers }).catch(() => {
      throw new Error("The server cannot be reached, or the file cannot be read.");
    });
    if (response.ok) return response.json();
    if (response.status === 401) throw new KeyNeeded(key ? "That key was refused." : "Enter the API key.");
    if (response.status !== 503 || attempt === RETRIES) {
      const problem = await response.json().catch(() => ({}));
      throw new Error(problem.detail ?? `The server sent status ${response.status}.`);
    }
    await new Promise((resume) => setTimeout(resume, 1000 * (Number(response.headers.get("Retry-After")) || 1)));
  }
}
