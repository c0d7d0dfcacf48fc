// Calling the admin listener, and asking for its token.
/* exported CallError, call, tokenGate */

/** Kept for this tab alone. A cookie would go to every other port of the host. */
const TOKEN = "turnike-admin-token";

class CallError extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/**
 * A GET, or with a body a POST. The address is relative, so the page works under a path prefix.
 * @param {string} name
 * @param {object} [body]
 * @returns {Promise<any>}
 */
async function call(name, body) {
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(`api/${name}`, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: {
      ...(body && { "content-type": "application/json" }),
      // A header is bytes, one to a character.
      ...(token && {
        authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`,
      }),
    },
    signal: AbortSignal.timeout(8000),
  });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw new CallError(response.status, problem.detail ?? `Status ${response.status}.`);
}

/** @param {() => void} retry */
function tokenGate(retry) {
  const input = h("input", { type: "password", autocomplete: "off", required: "" });
  const message = h("p", { class: "bad", role: "alert", hidden: "" });
  const element = h(
    "form",
    { class: "card gate", hidden: "" },
    h("label", { class: "stack" }, h("b", {}, "Admin token"), input),
    message,
    h(
      "p",
      { class: "soft" },
      "It is in the server's TURNIKE_ADMIN_TOKEN, or in the variable that admin_token_env names. This tab keeps it until it is closed.",
    ),
    h("button", {}, "Open the dashboard"),
  );
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    sessionStorage.setItem(TOKEN, input.value.trim());
    input.value = "";
    retry();
  });
  function open() {
    update(message, [sessionStorage.getItem(TOKEN) !== null && "That token was not accepted."]);
    sessionStorage.removeItem(TOKEN);
    element.hidden = false;
    input.focus();
  }
  return { element, open };
}
