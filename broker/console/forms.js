// Fields and forms. A value that is wrong is flagged at its field, whether the console or the broker finds that out.

import { Refusal } from "./api.js";
import { h, handler } from "./dom.js";
import { BadValue } from "./values.js";

let fieldsMade = 0;

/**
 * A labelled control. Beside the control's own properties, it takes:
 * - `read`, one of the readers in values.js. It is not called for an empty text.
 * - `hint`, a line under the control.
 * - `blame`, a pattern for those refusals of the broker that are about this field.
 * - `isVerbatim`, if spaces around the text matter.
 * - `isWide`, if it needs two columns of a grid, as a time does.
 */
export function field(label, { read = String, hint, blame, isVerbatim, isWide, ...properties }, control = h("input")) {
  const id = `field-${++fieldsMade}`;
  Object.assign(control, { id, autocapitalize: "off", spellcheck: false }, properties);
  control.setAttribute("aria-describedby", `${id}-problem ${id}-hint`);
  const isSwitch = control.type === "checkbox";
  const problem = h("small.problem", { id: `${id}-problem`, hidden: true });
  const labelled = isSwitch ? h("label.switch", control, label) : [h("label", { htmlFor: id }, label), control];
  const box = h(isWide ? "div.field.wide" : "div.field", labelled, problem, hint && h("small", { id: `${id}-hint` }, hint));

  const typed = () => (isSwitch ? control.checked : control.value);
  const atFirst = typed();
  box.control = control;
  box.isChanged = () => typed() !== atFirst;
  box.isBlamedBy = (error) => blame?.test(error.message);
  box.flag = (advice) => {
    control.ariaInvalid = advice ? "true" : null;
    problem.hidden = !advice;
    problem.textContent = advice ?? "";
  };
  box.read = () => {
    if (isSwitch) return control.checked;
    const text = isVerbatim ? control.value : control.value.trim();
    if (!text && control.required) throw new BadValue("This is needed.");
    if (control.files) return control.files[0];
    return text && read(text);
  };
  control.addEventListener("input", () => box.flag(null));
  return box;
}

export const switchField = (label, options) => field(label, { type: "checkbox", ...options });

export const textArea = (label, options) => field(label, options, h("textarea.code"));

/** `choices` are `[value, text]`. */
export function selectField(label, choices, options) {
  const control = h("select", choices.map(([value, text]) => h("option", { value }, text)));
  return field(label, options, control);
}

export const fieldsIn = (element) => [...element.querySelectorAll(".field")];

/** Gives the values by name. If any is bad, it flags those and gives null. */
export function readFields(fields) {
  const values = {};
  const bad = [];
  for (const one of fields) {
    try {
      values[one.control.name] = one.read();
      one.flag(null);
    } catch (error) {
      if (!(error instanceof BadValue)) throw error;
      one.flag(error.message);
      bad.push(one);
    }
  }
  bad[0]?.control.focus();
  return bad.length > 0 ? null : values;
}

/** Flags the field that the broker has refused, and gives whether there is one. */
export function flagRefusal(fields, error) {
  if (!(error instanceof Refusal) || error.status === 403) return false;
  const isQuoted = (one) => one.control.value && error.message.startsWith(`"${one.control.value.trim()}" is `);
  const blamed = fields.find(isQuoted) ?? fields.find((one) => one.isBlamedBy(error));
  blamed?.flag(error.message);
  blamed?.control.focus();
  return Boolean(blamed);
}

/** `work` gets the values of all fields, and then those of the fields that were changed. */
export function form(selector, work, ...children) {
  const submit = async () => {
    const fields = fieldsIn(element);
    const values = readFields(fields);
    if (!values) return;
    const changed = fields.filter((one) => one.isChanged()).map(({ control }) => [control.name, values[control.name]]);
    try {
      await work(values, Object.fromEntries(changed));
    } catch (error) {
      if (!flagRefusal(fields, error)) throw error;
    }
  };
  const element = h(selector, { noValidate: true, onsubmit: handler(submit) }, children);
  return element;
}
