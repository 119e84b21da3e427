//! Injected stacks that mix several modules with a runtime's frames. A stack is written root first, with `;` between
//! its frames:
//!
//! - `module!name` is a native function, and `module!` one with no symbol.
//! - `name@file:line` is an interpreted function at a line.
//! - `name#tier` is generated code.

use tickscope_format::records::{CodeInfo, Register};
use tickscope_recorder::catalog::Catalog;
use tickscope_recorder::{InterpreterInfo, Metadata};
use tickscope_symbols::Answer;
use tickscope_testkit::Scratch;
use tickscope_wire::event::{Frame, Load, Tags};

use crate::synthetic::Synthetic;

const MODULE_BYTES: u64 = 0x10_0000;
const FUNCTION_BYTES: u64 = 0x1000;
const CODE_START: u64 = 0x7000_0000;

pub struct Mixed {
    pub synthetic: Synthetic,
    modules: Vec<String>,
    /// Each frame that has been written so far, or for an interpreted one its name and file, with its address or id.
    known: Vec<(String, u64)>,
    catalog: Catalog,
}

impl Mixed {
    pub fn new(synthetic: Synthetic) -> Self {
        Self { synthetic, modules: Vec::new(), known: Vec::new(), catalog: Catalog::default() }
    }

    /// Returns the module's number, and its start. Module 0 is the one that `Synthetic` has.
    fn module(&mut self, name: &str) -> (u32, u64) {
        let index = self.modules.iter().position(|known| known == name).unwrap_or(self.modules.len());
        let start = (index as u64 + 1) * MODULE_BYTES;
        if index == self.modules.len() {
            self.modules.push(name.into());
            let (end, path) = (start + MODULE_BYTES, format!("/no/such/{name}").into_bytes());
            let load = Load { time_ns: 0, start, end, bias: start, headers: 0, build_id: vec![1], path };
            self.synthetic.recorder.add_metadata(self.synthetic.process, &Metadata::Load(load, None));
        }
        (index as u32 + 1, start)
    }

    pub fn interpreter(&mut self, name: &str, module: &str, refusal: &str) {
        let (_, address) = self.module(module);
        let info =
            InterpreterInfo { address, name: name.into(), version: "1".into(), refusal: refusal.into() };
        self.synthetic.recorder.add_metadata(self.synthetic.process, &Metadata::Interpreter(info));
    }

    /// Later samples come from another process, which has the same modules and no interpreter yet.
    pub fn process(&mut self, pid: u32) {
        self.synthetic.process(pid, "worker");
        for name in std::mem::take(&mut self.modules) {
            self.module(&name);
        }
    }

    fn once(&mut self, key: &str, make: impl FnOnce(&mut Self, u64) -> u64) -> u64 {
        if let Some(&(_, value)) = self.known.iter().find(|(known, _)| known == key) {
            return value;
        }
        let value = make(self, self.known.len() as u64 * FUNCTION_BYTES);
        self.known.push((key.into(), value));
        value
    }

    fn frame(&mut self, text: &str) -> Frame {
        if let Some((module, name)) = text.split_once('!') {
            let address = self.once(text, |mixed, offset| {
                let (module, start) = mixed.module(module);
                if !name.is_empty() {
                    let (addresses, name) = (offset..offset + 16, name.into());
                    let symbol = Answer::Symbol { module, addresses, name, linkage_name: String::new() };
                    mixed.synthetic.recorder.add_answer(symbol);
                }
                start + offset
            });
            return Frame::new(address, true);
        }
        if let Some((name, tier)) = text.split_once('#') {
            let address = self.once(text, |mixed, offset| {
                let info = CodeInfo { name: name.into(), tier: tier.into(), ..CodeInfo::default() };
                let start = CODE_START + offset;
                mixed.catalog.register(Register { id: start, time_ns: 0, start, length: 16, info });
                let mut uses = Vec::new();
                mixed.catalog.find_references(Tags::default(), &[Frame::new(start, false).0], 0, &mut uses);
                mixed.synthetic.uses.extend(uses);
                start
            });
            return Frame::new(address, false);
        }
        let (function, line) = text.rsplit_once(':').unwrap();
        let id = self.once(function, |mixed, _| mixed.synthetic.define(&Vec::from_iter(function.split('@'))));
        Frame::interpreted(id as u32, line.parse().unwrap())
    }

    fn frames(&mut self, stack: &str) -> Vec<u64> {
        stack.split(';').map(|text| self.frame(text).0).collect()
    }

    pub fn add(&mut self, count: u64, stack: &str) {
        let frames = self.frames(stack);
        self.synthetic.add_frames(count, &frames);
    }

    pub fn allocate(&mut self, size: u64, stack: &str) {
        let frames = self.frames(stack);
        self.synthetic.allocate_frames(size, &frames);
    }
}

const SCRIPT: &str = "\
def main():
    work()

def work():
    total = 0
    for item in items:
        total += table[item]
        total += 1
    return json.loads(text, object_hook=hook)
";

/// A hundred samples and a block of a Python program. Line 7 is the hottest only with the time in the interpreter.
pub fn python() -> Scratch {
    let mut mixed = Mixed::new(Synthetic::with_heap());
    mixed.interpreter("CPython", "libpython3.13.so.1.0", "");
    let start =
        "python3.13!_start;libc.so.6!__libc_start_main;python3.13!main;libpython3.13.so.1.0!Py_RunMain";
    let eval = "libpython3.13.so.1.0!_PyEval_EvalFrameDefault";
    let work = format!("{start};{eval};main@app.py:2;work@app.py");
    mixed.add(30, &format!("{work}:7;libpython3.13.so.1.0!PyDict_GetItem"));
    mixed.add(10, &format!("{work}:7;libpython3.13.so.1.0!PyDict_GetItem;libpython3.13.so.1.0!"));
    mixed.add(5, &format!("{work}:7;libpython3.13.so.1.0!PyDict_GetItem;libc.so.6!memcmp"));
    mixed.add(20, &format!("{work}:8"));
    let scan = format!("{work}:9;libpython3.13.so.1.0!cfunction_call;_json.so!scan_once");
    mixed.add(12, &scan);
    mixed.add(3, &format!("{scan};libpython3.13.so.1.0!PyDict_SetItem"));
    mixed.add(10, &format!("{scan};libpython3.13.so.1.0!PyObject_Call;{eval};hook@app.py:12"));
    mixed.add(10, &format!("{start};libpython3.13.so.1.0!PyDict_GetItem"));
    mixed.allocate(1000, &format!("{work}:7;libpython3.13.so.1.0!dictresize"));
    let scratch = mixed.synthetic.save();
    scratch.write("app.py", SCRIPT);
    scratch
}
