//! Stand-ins for what a walk asks of a platform: the thread, its stack and the modules.

pub(crate) mod stack {
    use crate::absent::agent;
    use crate::address_space::OwnStack;
    use crate::context::Context;

    pub(crate) struct TargetThread;

    impl TargetThread {
        pub const TOP_SLACK: u64 = 0;

        pub fn this_thread() -> Self {
            Self
        }

        pub fn context(&self) -> &Context {
            agent::context()
        }

        pub fn is_readable(_address: u64) -> bool {
            false
        }

        pub fn stack(&self, _sp: Option<u64>) -> OwnStack {
            OwnStack { words_end: 0, top: u64::MAX }
        }
    }
}

pub(crate) mod thread {
    use core::sync::atomic::AtomicU32;

    use tickscope_wire::event::ThreadKey;

    pub(crate) struct Thread {
        pub switches_announced_to: AtomicU32,
    }

    impl Thread {
        pub fn current<'a>() -> Option<&'a Self> {
            None
        }

        pub fn key_without_record() -> ThreadKey {
            ThreadKey::default()
        }

        pub fn key(&self) -> ThreadKey {
            ThreadKey::default()
        }

        pub fn preferred_lane(&self) -> u32 {
            0
        }
    }
}

pub mod modules {
    use tickscope_unwind::{EhTables, Module, Modules, RuleCache, TableSource, Trust};
    use tickscope_wire::event::Load;

    use crate::announce::ModuleAnnouncer;

    pub(crate) static RULES: RuleCache = RuleCache::new();

    pub fn refresh_list() {}

    /// # Safety
    ///
    /// Nothing is required here.
    pub unsafe fn index_program(_: impl FnOnce(u64) -> Option<(u64, core::ops::Range<u64>, &'static [u8])>) {}

    pub fn report_unloaded() {}

    pub fn describe(_address: u64, _: impl FnMut(Load<&[u8]>)) {}

    pub(crate) struct ModuleFinder<'a> {
        pub announcer: ModuleAnnouncer<'a>,
    }

    impl<'a> ModuleFinder<'a> {
        pub fn new(announcer: ModuleAnnouncer<'a>, _interrupted_pc: u64) -> Self {
            Self { announcer }
        }
    }

    pub(crate) enum NoSource {}

    impl TableSource for NoSource {
        fn copy(&self, _address: u64, _: &mut [u8]) -> Option<()> {
            match *self {}
        }
    }

    impl Modules for ModuleFinder<'_> {
        type Tables = EhTables<NoSource>;

        fn find(&mut self, _address: u64, _: Trust) -> Option<Module> {
            None
        }

        fn tables(&self, _: &Module) -> Option<EhTables<NoSource>> {
            None
        }
    }
}
