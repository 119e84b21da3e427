//! HotSpot, the JVM of OpenJDK.
//!
//! The agent passes on what JVMTI says of compiled code, and the layout of the JVM's own structures. With that layout
//! we read from the process what JVMTI does not tell: the methods that the interpreter runs, and the tier of compiled code.

mod compiled;
mod structures;

use rustc_hash::FxHashMap;
use tickscope_format::records::{HotSpotLayout, JavaCode, JavaUnload, Record};
use tickscope_wire::event::Frame;

use self::structures::{Method, Structures};
use crate::runtime::{CodeSink, Malformed, Runtime};

/// The JVM announces a method up to this long after it has begun to run.
const ANNOUNCEMENT_DELAY_NS: u64 = 5_000_000_000;
/// A class can be unloaded and its memory used again, so a method is read anew after this long.
const METHOD_FRESH_NS: u64 = 1_000_000_000;
const MAX_METHODS: usize = 1 << 18;

#[derive(Default)]
pub(crate) struct HotSpot {
    /// `None` until the layout has come, and if we may not read the process.
    structures: Option<Structures>,
    /// By the address of the JVM's `Method`.
    methods: FxHashMap<u64, CachedMethod>,
}

#[derive(Default)]
struct CachedMethod {
    read_ns: u64,
    /// With the id of its function. `None` if the address was garbage.
    method: Option<(Method, u32)>,
}

impl HotSpot {
    fn add_compiled(&self, code: JavaCode, sink: &mut dyn CodeSink) {
        let tier = match &self.structures {
            Some(structures) if !code.methods.is_empty() => structures.tier(code.start),
            _ => None,
        };
        let addresses = code.start..code.start.saturating_add(code.bytes.len() as u64);
        let time_ns = code.time_ns;
        let info = compiled::describe(code, tier.unwrap_or("compiled"));
        sink.add_code(addresses, time_ns.saturating_sub(ANNOUNCEMENT_DELAY_NS), time_ns, info);
    }
}

impl Runtime for HotSpot {
    fn take_notice(&mut self, tag: u64, body: &[u8], sink: &mut dyn CodeSink) -> Result<(), Malformed> {
        match tag {
            HotSpotLayout::TAG => {
                let layout = HotSpotLayout::parse(body).ok_or(Malformed)?;
                self.structures = sink.memory().map(|memory| Structures::new(layout, memory));
                self.methods.clear();
                sink.ignore_code_logs();
            }
            JavaCode::TAG => self.add_compiled(JavaCode::parse(body).ok_or(Malformed)?, sink),
            JavaUnload::TAG => {
                let unload = JavaUnload::parse(body).ok_or(Malformed)?;
                sink.remove_code(unload.start, unload.time_ns);
            }
            _ => {}
        }
        Ok(())
    }

    /// The hints of an interpreter's frame are its method and its place in the bytecodes.
    fn name_frame(
        &mut self,
        hints: &[u64],
        is_leaf: bool,
        time_ns: u64,
        sink: &mut dyn CodeSink,
    ) -> Option<Frame> {
        let structures = self.structures.as_ref()?;
        let [address, bytecode] = <[u64; 2]>::try_from(hints).ok()?.map(|hint| Frame(hint).address());
        if self.methods.len() > MAX_METHODS {
            self.methods.clear();
        }
        let cached = self.methods.entry(address).or_default();
        if cached.read_ns == 0 || time_ns.saturating_sub(cached.read_ns) > METHOD_FRESH_NS {
            cached.read_ns = time_ns;
            // Once the process is gone, what was read before has to do.
            if let Some(method) = structures.method(address) {
                let function = sink.define_function(&method.name, &method.file, 0);
                cached.method = Some((method, function));
            }
        }
        let (method, function) = cached.method.as_ref()?;
        // The interpreter stores its place only when it calls.
        let line = if is_leaf { 0 } else { method.line_at(bytecode) };
        Some(Frame::interpreted(*function, line))
    }
}
