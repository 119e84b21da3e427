//! Telling the collector of a module or a thread, before the first sample that needs it.

use tickscope_wire::Arena;
use tickscope_wire::event::{self, Load, ThreadKey};
use tickscope_wire::ring::{Ring, Writer};

use crate::sink::Lane;

/// Announces the modules that one walk meets. The default is for a sample on demand, which no collector hears of.
#[derive(Default)]
pub(crate) struct ModuleAnnouncer<'a> {
    pub lane: Option<(&'a mut Writer, Ring<'a>)>,
    pub arena: Option<&'a Arena<'a>>,
    pub sink_serial: u32,
    pub began_ns: u64,
    /// The time to give the sample: the earliest at which all the modules met count as loaded. `None` if one could not
    /// be announced.
    pub valid_ns: Option<u64>,
}

impl ModuleAnnouncer<'_> {
    pub fn write(&mut self, load: Load<&[u8]>) -> Option<()> {
        let (writer, ring) = self.lane.as_mut()?;
        let written = load.write(writer, *ring);
        self.valid_ns = written.and(self.valid_ns);
        written
    }
}

/// Which sink has been told of a thread, and under what name. All zeros means none.
#[derive(Default)]
pub(crate) struct ThreadAnnouncer {
    pub sink_serial: u32,
    pub name: [u8; 16],
}

impl ThreadAnnouncer {
    /// Announces the thread if the sink or the name is new.
    #[inline]
    pub fn update(&mut self, key: ThreadKey, name: [u8; 16], time_ns: u64, lane: &mut Lane<'_>) {
        let is_new = self.sink_serial != lane.sink_serial || self.name != name;
        let thread = event::Thread { key, time_ns, name, wants_timer: true };
        if is_new && thread.write(&mut lane.state.writer, lane.ring).is_some() {
            *self = Self { sink_serial: lane.sink_serial, name };
        }
    }
}
