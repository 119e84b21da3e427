//! Runs each program that is named, in an isolate of its own. To get their profiles:
//!
//!     TICKSCOPE_DIR=profiles cargo run --example tiny tiny/programs/tiers.tiny

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let _session = tickscope::Session::from_env()?;
    for path in std::env::args().skip(1) {
        let source = std::fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?;
        let vm = tiny::Vm::new(path.rsplit('/').next().unwrap_or_default(), &source)?;
        println!("{}", vm.run("main")?);
    }
    Ok(())
}
