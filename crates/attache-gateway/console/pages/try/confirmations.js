// The replies to a framework's request for confirmation, which must repeat its ids in a data part.
// `docs/frameworks.md` has their shapes.

/**
 * A yes and a no, if the question is one that the console knows. Each answers all that it asks.
 * @param {Api.Part[]} question
 * @returns {{label: string, parts: Api.Part[]}[]}
 */
export function confirmationsIn(question) {
  const asked = question.map(({ data }) => JSON.parse(data ?? "null"));
  /** @param {boolean} isYes */
  const reply = (isYes) => asked.flatMap((data) => [...toAdk(data, isYes), ...toStrands(data, isYes)]);
  if (!reply(true).length) return [];
  return [
    { label: "Confirm", parts: reply(true) },
    { label: "Decline", parts: reply(false) },
  ];
}

/** @param {any} data @param {boolean} confirmed */
function toAdk(data, confirmed) {
  if (data?.name !== "adk_request_confirmation") return [];
  const response = { id: data.id, name: data.name, response: { confirmed } };
  return [{ data: JSON.stringify(response), metadata: JSON.stringify({ adk_type: "function_response" }) }];
}

/** @param {any} data @param {boolean} isYes */
function toStrands(data, isYes) {
  /** @type {any[]} */
  const interrupts = Array.isArray(data?.interrupts) ? data.interrupts : [];
  return interrupts
    .filter((it) => it?.interruptId)
    .map(({ interruptId }) => ({
      data: JSON.stringify({ interruptResponse: { interruptId, response: isYes ? "yes" : "no" } }),
    }));
}
