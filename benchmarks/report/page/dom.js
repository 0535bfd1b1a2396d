// The page's scripts are joined into one module. Text from a log is only inserted as text nodes.
const getElement = (id) => document.getElementById(id);
const roundNumber = (number) => +number.toFixed(2);
const joinFacts = (...facts) => facts.filter(Boolean).join(" · ");

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const overflowObserver = new ResizeObserver((changes) => {
  for (const { target } of changes) {
    const overflows = target.scrollWidth > target.clientWidth || target.scrollHeight > target.clientHeight;
    target.previousElementSibling.hidden = !overflows;
  }
});
for (const region of document.querySelectorAll(".scroll")) overflowObserver.observe(region);
