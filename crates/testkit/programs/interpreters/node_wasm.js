// Assembles the WebAssembly module that cases.js runs.
const [LOOP, END, BR_IF, CALL, GET, SET, TEE] = [0x03, 0x0b, 0x0d, 0x10, 0x20, 0x21, 0x22];
const [LOAD, STORE, CONST, ADD, SUB, DIV, OR, I32, NOP] = [0x28, 0x36, 0x41, 0x6a, 0x6b, 0x6e, 0x72, 0x7f, 0x01];

const number = (value) => (value < 128 ? [value] : [(value & 127) | 128, ...number(value >> 7)]);
const counted = (bytes) => [...number(bytes.length), ...bytes];
const list = (items) => [...number(items.length), ...items.flat()];
const text = (string) => counted([...Buffer.from(string)]);
const section = (id, bytes) => [id, ...counted(bytes)];

// Every function takes a count and a value, and returns a value.
const repeat = (body) => [LOOP, 0x40, ...body, GET, 0, CONST, 1, SUB, TEE, 0, BR_IF, 0, END, GET, 1];
const callWith = (count, index) => [CONST, count, GET, 1, CALL, index, SET, 1];
const divide = [CONST, 0x7f, GET, 1, CONST, 1, OR, DIV, SET, 1];
const load = [GET, 0, LOAD, 2, 0, GET, 1, ADD, SET, 1];
const store = [GET, 0, GET, 1, STORE, 2, 0];

// The import is function 0. The last function has no name.
const FUNCTIONS = [
  ["inner", repeat([...load, ...divide, ...divide, ...store])],
  ["middle", [...callWith(60, 1), GET, 1]],
  ["outer", repeat(callWith(1, 2))],
  ["calling_back", repeat(callWith(1, 0))],
  ["tiny", [GET, 1, GET, 0, ADD]],
  ["calling_tiny", repeat(callWith(1, 5))],
  ["", repeat(divide)],
];

// V8 inlines no function that is padded.
module.exports = function instantiate({ callback = () => 0, suffix = "", isPadded = true }) {
  const padding = Array(isPadded ? 600 : 0).fill(NOP);
  const names = FUNCTIONS.slice(0, -1).map(([name], index) => [index + 1, ...text(name + suffix)]);
  const bytes = [
    ...Buffer.from("\0asm\x01\0\0\0"),
    ...section(1, list([[0x60, 2, I32, I32, 1, I32]])),
    ...section(2, list([[...text("host"), ...text("callback"), 0, 0]])),
    ...section(3, list(FUNCTIONS.map(() => [0]))),
    ...section(5, list([[0, 1]])),
    ...section(7, list(FUNCTIONS.map(([name], index) => [...text(name || "nameless"), 0, index + 1]))),
    ...section(10, list(FUNCTIONS.map(([, body]) => counted([0, ...padding, ...body, END])))),
    ...section(0, [...text("name"), ...section(0, text("chain")), ...section(1, list(names))]),
  ];
  return new WebAssembly.Instance(new WebAssembly.Module(Uint8Array.from(bytes)), { host: { callback } }).exports;
};
