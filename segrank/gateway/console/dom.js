// Every value reaches the page as a text node or a property, never as markup.

const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

const span = (className, ...children) => element("span", { className }, ...children);
const div = (className, ...children) => element("div", { className }, ...children);
const option = (value) => element("option", { value }, value);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const figure = (value) => (Math.abs(value) >= 1000 ? value.toPrecision(6) : value.toPrecision(4));
