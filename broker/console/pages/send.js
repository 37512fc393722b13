import { call, path, withQuery } from "../api.js";
import { field, form, h, link, refill, section, title } from "../dom.js";

export function send({ topic = "" }) {
  const result = h("p", { role: "status" });
  const submit = async ({ topic, body, ...options }) => {
    result.replaceChildren();
    const { id } = await call("POST", withQuery(path`topics/${topic.trim()}/messages`, options), body);
    refill(result, ["It is on disk as ", link(withQuery("messages", { key: id }), id), "."]);
  };
  const fields = [
    field("Topic or AMQP queue", { name: "topic", value: topic, required: true }),
    h("label", "Body", h("textarea.code", { name: "body", rows: 6, required: true })),
    h("div.row", field("Tag", { name: "tag" }), field("Key", { name: "key" }), field("Delay", { name: "delay", placeholder: "such as 30s" })),
    h("div", h("button.primary", "Send")),
  ];
  return [title("Send a test message"), section("", form("form.stack", submit, fields), result)];
}
